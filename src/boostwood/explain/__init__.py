"""SHAP values and tree listings of a `Model`."""
