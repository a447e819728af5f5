"""Run an LSTM of one layer over padded sequences, or for one step."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

State = tuple[Tensor, ...]  # each part has one entry for each sentence along its first axis


def zero_state(clip_index: Tensor, size: int) -> State:
    """An LSTM's hidden and cell state for each sentence."""
    zeros = torch.zeros(len(clip_index), size, device=clip_index.device)
    return zeros, zeros


def select_state(state: State, index: Tensor) -> State:
    return tuple(part.index_select(0, index) for part in state)


def run_lstm(lstm: nn.LSTM, values: Tensor, mask: Tensor, state: State | None = None) -> tuple[Tensor, State]:
    """The outputs and the last state. It runs over the real rows alone, so padding costs and changes nothing."""
    packed = pack_padded_sequence(values, mask.sum(1).cpu(), batch_first=True, enforce_sorted=False)
    if state is not None:
        state = tuple(part[None].contiguous() for part in state)
    outputs, (hidden, cell) = lstm(packed, state)
    padded, _ = pad_packed_sequence(outputs, batch_first=True, total_length=mask.shape[1])
    return padded, (hidden[0], cell[0])


def step_lstm(lstm: nn.LSTM, values: Tensor, state: State) -> State:
    """The next hidden and cell state."""
    # The cell alone: for one step, the sequence kernel spends longer preparing its weights than using them.
    weights = lstm.weight_ih_l0, lstm.weight_hh_l0, lstm.bias_ih_l0, lstm.bias_hh_l0
    return tuple(torch.lstm_cell(values, list(state), *weights))  # type: ignore[arg-type]
