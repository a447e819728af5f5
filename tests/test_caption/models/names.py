from caption.models import MODELS, model_class

# Those that learn from nothing. The fine-tuned one has tests of its own.
SCRATCH_MODELS = [name for name in MODELS if model_class(name).learns_words]
