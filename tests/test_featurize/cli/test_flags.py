import click
import pytest

from featurize.cli.flags import flags_of, with_flags
from featurize.errors import argument


@click.command()
@click.option("--column", "columns", multiple=True)
@click.option("--format", "form")
def plain(columns, form):
    pass


@click.command()
@click.option("--set", "changes", multiple=True)
@click.option("--init")
def with_settings(changes, init):
    pass


@pytest.mark.parametrize(
    ("command", "message", "printed"),
    [
        (plain, "Give `frame_rate=`, or `workers=0`.", "Give --frame-rate, or --workers 0."),
        (plain, "`overwrite=True` `meteor=False` `format='npy'`", "--overwrite --no-meteor --format npy"),
        (
            plain,
            argument("columns", {"caption": None, "video": "my file"}),
            "--column caption= --column 'video=my file'",
        ),
        (plain, argument("recompute", ["a`; rm", "b"]), "--recompute 'a`; rm' --recompute b"),
        (plain, "A `split` column, `featurize verify --repair`, `a=b c`", None),
        (with_settings, "`patience=None` `init='RUN'`", "--set patience=null --init RUN"),
        (with_settings, "`retrieval={'weight': 0}`", "--set retrieval.weight=0"),
    ],
)
def test_a_command_prints_arguments_as_its_flags(command, message, printed):
    with flags_of(command):
        assert with_flags(message) == (printed or message)
