"""The loss functions of gradient boosting."""
