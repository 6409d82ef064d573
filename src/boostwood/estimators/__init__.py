"""The public classes: parameters, validation and scikit-learn's conventions."""
