"""The command that opens a store in the browser: `serve`."""

import click

from featurize.cli.console import PATH, device_option, pairs
from featurize.cli.retrieval import feature_options


@click.command()
@click.argument("store", type=PATH)
@click.option(
    "--port", type=click.IntRange(0, 65535), metavar="N", help="0 takes any.  [default: 8765, or any free one]"
)
@click.option("--browser/--no-browser", "open_browser", default=True, help="Open the page, if there is a desktop.")
@click.option("--labels", metavar="A,B|FILE", help="Give each clip and shot the best of these labels, to filter by.")
@feature_options
@device_option
def serve(
    store: str,
    port: int | None,
    open_browser: bool,
    labels: str | None,
    features: tuple[str, ...],
    text_models: tuple[str, ...],
    device: str,
) -> None:
    """Search, browse and judge a store's clips in a browser.

    Keep or drop a shot, or correct a caption, and it is saved in the store at once. Only this machine can reach the
    page, and only with the token in the address that is printed.

    \b
    Example:
      featurize serve videos.zarr
    """
    from featurize.server.serving import serve

    serve(
        store,
        port=port,
        open_browser=open_browser,
        features=",".join(features) or None,
        text_models=pairs(text_models, "--text-model"),
        labels=labels,
        device=device,
    )
