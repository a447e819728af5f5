"""Fill an HTML template. Every value is escaped."""

import shlex
from typing import Any

import jinja2

from featurize.errors import counted
from featurize.files.documents import PathLike
from featurize.files.outputs import Output
from featurize.redaction import without_secrets
from featurize.store.store import Store


def page_output(store: Store, out: PathLike, overwrite: bool) -> Output:
    """Where a page about this store goes. Raises InputError as `Output` does."""
    return Output(out, "page", inputs=[store.location, store.manifest], overwrite=overwrite)


def serve_command(store: Store) -> str:
    """For what an offline page cannot show."""
    return shlex.join(["featurize", "serve", without_secrets(store.location)])


def render_page(package: str, template: str, **values: Any) -> bytes:
    """`template` lies in the `templates` folder of `package`, and may extend our `page.html`."""
    loader = jinja2.ChoiceLoader([jinja2.PackageLoader(package), jinja2.PackageLoader("featurize.diagnostics")])
    environment = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["counted"] = counted
    page = environment.get_template(template).render(values)
    return page.encode(errors="replace")  # a file name may hold bytes that are not UTF-8
