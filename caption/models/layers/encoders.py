"""Hori et al., equations 6 to 9: a sequence of features becomes a sequence of states h_t."""

from typing import Literal

from torch import Tensor, nn

from caption.models.layers.inputs import Modality, Prepared, Rows
from caption.models.layers.lstm import run_lstm
from caption.models.settings import ModelSettings, Size

EncoderKind = Literal["tanh", "blstm", "identity"]


class AttentionSettings(ModelSettings):
    """The settings of a model that encodes each modality, and attends to the states."""

    encoder: EncoderKind | dict[str, EncoderKind] = {}
    projection: Size = 512
    attention: Size = 512

    def encoder_of(self, modality: Modality) -> EncoderKind:
        if isinstance(self.encoder, str):
            return self.encoder
        return self.encoder.get(modality.name, "blstm" if modality.sound else "tanh")


class Encoder(nn.Module):
    def __init__(self, modality: Modality, settings: AttentionSettings) -> None:
        super().__init__()
        kind = settings.encoder_of(modality)
        self.dropout = nn.Dropout(settings.dropout)
        self.projection = None if kind == "identity" else nn.Linear(modality.width, settings.projection)
        self.blstm = nn.LSTM(settings.projection, settings.hidden, bidirectional=True) if kind == "blstm" else None
        self.width = {"identity": modality.width, "tanh": settings.projection, "blstm": 2 * settings.hidden}[kind]

    def forward(self, values: Tensor, mask: Tensor) -> Tensor:
        states = self.dropout(values)
        if self.projection is not None:
            states = self.projection(states).tanh()  # (9)
        if self.blstm is not None:
            states, _ = run_lstm(self.blstm, states, mask)  # (6) to (8)
        return states


class Encoders(nn.ModuleList):
    """An encoder for each modality. `widths` are those of their states."""

    def __init__(self, modalities: list[Modality], settings: AttentionSettings) -> None:
        encoders = [Encoder(modality, settings) for modality in modalities]
        super().__init__(encoders)
        self.widths = [encoder.width for encoder in encoders]

    def forward(self, prepared: Prepared) -> Prepared:
        encoded = [Rows(encoder(values, mask), mask) for encoder, (values, mask) in zip(self, prepared.rows)]
        return Prepared(encoded, prepared.present)
