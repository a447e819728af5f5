"""Score predictions or runs against references. The formulas are in `caption.text.metrics`."""
