"""Streaming of one Zstandard frame that declares its decompressed size.

`compression.zstd` is imported late, so that training and prediction also run on Python 3.12.
"""

from collections.abc import Sequence
from typing import IO

_WINDOW_LOG = 24  # A frame may refer back by at most 2**24 bytes.
_MAX_HEADER_BYTES = 18
_INPUT_BYTES = 2**17


def write_frame(file: IO[bytes], buffers: Sequence[memoryview]) -> None:
    from compression import zstd

    compressor = zstd.ZstdCompressor(level=1)
    compressor.set_pledged_input_size(sum(map(len, buffers)))
    for buffer in buffers:
        for start in range(0, len(buffer), _INPUT_BYTES):
            file.write(compressor.compress(buffer[start : start + _INPUT_BYTES]))
    file.write(compressor.flush())


class FrameReader:
    """Decompresses only what `read` requests. Unlike `ZstdFile`, it rejects a second frame.

    `size` is the decompressed size that the frame declares, or 0 if it declares none.
    """

    def __init__(self, file: IO[bytes]) -> None:
        from compression import zstd

        self.size = zstd.get_frame_info(file.read(_MAX_HEADER_BYTES)).decompressed_size or 0
        file.seek(0)
        self._file, self._position = file, 0
        self._decompressor = zstd.ZstdDecompressor(
            options={zstd.DecompressionParameter.window_log_max: _WINDOW_LOG}
        )

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        decompressor, chunks, end = self._decompressor, [], self._position + size
        while self._position < end and not decompressor.eof:
            compressed = self._file.read(_INPUT_BYTES) if decompressor.needs_input else b""
            if decompressor.needs_input and not compressed:
                raise EOFError("the compressed frame is incomplete")
            chunks.append(decompressor.decompress(compressed, end - self._position))
            self._position += len(chunks[-1])
        if decompressor.eof and decompressor.unused_data:
            raise ValueError("data follows the compressed frame")
        return b"".join(chunks)
