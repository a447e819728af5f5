"""Hori et al., equations 6 to 9: a sequence of features becomes a sequence of states h_t."""

from torch import Tensor, nn

from caption.models.base import run_lstm
from caption.models.layers.inputs import Modality, Prepared, Rows
from caption.runs.settings import TrainSettings


class Encoder(nn.Module):
    def __init__(self, modality: Modality, settings: TrainSettings) -> None:
        super().__init__()
        chosen = settings.encoder if isinstance(settings.encoder, str) else settings.encoder.get(modality.name)
        kind = chosen or ("blstm" if modality.sound else "tanh")
        self.dropout = nn.Dropout(settings.dropout)
        self.projection = None if kind == "identity" else nn.Linear(modality.width, settings.projection)
        self.blstm = nn.LSTM(settings.projection, settings.hidden, bidirectional=True) if kind == "blstm" else None
        self.width = {"identity": modality.width, "tanh": settings.projection, "blstm": 2 * settings.hidden}[kind]

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        states = self.dropout(values)
        if self.projection is not None:
            states = self.projection(states).tanh()  # (9)
        return states if self.blstm is None else run_lstm(self.blstm, states, mask)[0]  # (6) to (8)


class Encoders(nn.ModuleList):
    def __init__(self, modalities: list[Modality], settings: TrainSettings) -> None:
        encoders = [Encoder(modality, settings) for modality in modalities]
        super().__init__(encoders)
        self.widths = [encoder.width for encoder in encoders]

    def forward(self, prepared: Prepared) -> Prepared:
        return prepared._replace(rows=[Rows(encode(*rows), rows.mask) for encode, rows in zip(self, prepared.rows)])
