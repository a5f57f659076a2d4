"""`flyrank eval`: the experiments of the paper and the slides, on any labelled set."""
