"""Every extractor and every caption model, on a pretend GPU."""

import pytest
import torch
from pretend_gpu import pretend_gpu


def test_the_pretend_gpu_refuses_what_a_card_refuses():
    with pretend_gpu():
        on_card = torch.nn.Linear(2, 2).to("cuda")(torch.ones(2, device="cuda")).detach()
        assert on_card.device.type == "cuda"
        assert on_card.cpu().numpy().shape == (2,)
        with pytest.raises(RuntimeError, match="same device"):
            on_card + torch.ones(2)
        with pytest.raises(TypeError, match="numpy"):
            on_card.numpy()
    with pretend_gpu("mps"), pytest.raises(TypeError, match="float64"):
        torch.ones(2, device="mps").double()
