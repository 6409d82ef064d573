"""Readers of the tree models of LightGBM, XGBoost, CatBoost and scikit-learn."""
