"""Find the features of a store whose rows are vectors, which all models that learn from nothing take."""

import logging

from featurize import ArrayRow, InputError, Store
from featurize.traits import traits_of

log = logging.getLogger(__name__)


def vector_features(store: Store) -> list[str]:
    """Without scores such as sharpness, which say nothing of what a clip shows. Raises InputError if there is none."""
    features = store.features
    vectors = []
    for name in features:
        row_type = store.row_type(name)
        is_vector = isinstance(row_type, ArrayRow) and len(row_type.shape) == 1
        if is_vector and traits_of(store.recipe(name)).role != "score":
            vectors.append(name)
    if not vectors:
        raise InputError(
            f"{store.location} has no feature whose rows are vectors, which a caption model needs."
            " Extract or import one; `featurize inspect` shows what the store holds."
        )
    if others := [name for name in features if name not in vectors]:
        log.info("Training takes features whose rows are vectors, and leaves out: %s", ", ".join(others))
    return vectors


def vector_width(store: Store, feature: str) -> int:
    """The number of values in a row. Raises InputError for a feature whose rows are no vectors."""
    row_type = store.row_type(feature)
    if isinstance(row_type, ArrayRow) and len(row_type.shape) == 1:
        return row_type.shape[0]
    if row_type is None:
        raise InputError(f"No clip in {store.location} has {feature} yet. Extract it, or name others with `features=`.")
    kind = f"arrays of shape {row_type.shape}" if isinstance(row_type, ArrayRow) else "text"
    raise InputError(
        f"The rows of {feature} in {store.location} are {kind}, and a caption model takes vectors."
        " Name other features with `features=`."
    )
