"""The exception and warning classes of boostwood."""


class DeviceError(RuntimeError):
    """Raised if ``device="cuda"`` finds no usable GPU, or if the driver reports an error."""


class DeviceMemoryError(DeviceError, MemoryError):
    """Raised if the GPU has insufficient free memory."""


class InvalidParameterError(ValueError, TypeError):
    """Raised by ``fit`` if a parameter has an invalid type or value."""


class InputWarning(UserWarning):
    """Issued if a table is readable, but has unexpected column names or values."""
