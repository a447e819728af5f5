"""Captions from a model behind an OpenAI-compatible server, such as vLLM's, as a text feature."""

import dataclasses
from typing import Annotated

import pydantic

from featurize.engines.runtime import Runtime
from featurize.errors import InputError
from featurize.extractors.text.captions import Answerer, ModelCaptions
from featurize.recipe import Recipe

BATCHES_OF_REQUESTS = 4  # in one batch of clips, so that its slowest answer seldom leaves the server idle
NOT_RECORDED = ("server", "requests")


class ServedCaptions(ModelCaptions):
    """As `captioner`, from the `model` that runs at the URL `server`, with up to `requests` in flight from each worker.

    The key is read from $OPENAI_API_KEY. No store keeps the key or the URL, so frames go only to a server that is
    named for this very run.
    """

    name = "served-captioner"

    model: str
    server: str | None = None
    requests: Annotated[int, pydantic.Field(ge=1, le=256)] = 8

    def recipe(self) -> Recipe:
        recipe = super().recipe()
        settings = {key: value for key, value in recipe.settings.items() if key not in NOT_RECORDED}
        return dataclasses.replace(recipe, settings=settings)

    def batch_size(self, device: str) -> int:
        return BATCHES_OF_REQUESTS * self.requests

    def load_model(self, runtime: Runtime) -> Answerer:
        from featurize.extractors.text.chat_server import ChatServer, ServedModel

        if self.server is None:
            raise InputError(f"{self.model} runs on a server, whose URL no store keeps. Name it with `server=`.")
        server = ChatServer(self.server)
        server.model_names()  # a wrong URL or key stops the run before any frame is sent
        return ServedModel(server, self.model, self.requests)
