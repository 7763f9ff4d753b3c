"""The protocol that built-in and user-defined image sources implement."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from PIL import Image

from gapgen.artwork import SkippedImage


@dataclass(frozen=True)
class SourceImage:
    """One image that a `Source` yields.

    Attributes:
        id: Non-empty name that is unique within the source. Datasets publish it as `source_id`.
        data: The image, as a file path, the bytes of an encoded file, a PIL image, or a picklable
            function without arguments that returns the encoded bytes. Workers call the function.
        metadata: Text fields, such as `title` and `artist`. Each key becomes a text column of the
            dataset, except `classification`, which only the filter of that name reads.
        split: `train`, `validation` or `test`, or a common spelling such as `val`. If it is empty,
            the directories in `id` decide the split, as in `train/1.jpg`, or else a hash of the
            image does. Either every image of a source has a split, or none has.
    """

    id: str
    data: Path | bytes | Image.Image | Callable[[], bytes]
    metadata: Mapping[str, str] = field(default_factory=dict)
    split: str = ""


class Source(Protocol):
    """A collection of images. Pass a class or an instance as the `source` setting.

    A source needs only the `images` method. Both attributes are optional.

    Attributes:
        credit: The `Credit` for the images, which the dataset card states.
        default_n: Number of puzzles to build if `n` is not set. Without it, all images are used.

    Examples:
        >>> import gapgen
        >>> from PIL import Image
        >>> from skimage import data
        >>> class Photographs:
        ...     def images(self):
        ...         yield gapgen.SourceImage("cup", Image.fromarray(data.coffee()), split="train")
        ...         yield gapgen.SourceImage("cat", Image.fromarray(data.chelsea()), split="test")
        >>> gapgen.build(source=Photographs, out="photographs", piece_size=32, workers=1).rows
        {'train': 1, 'test': 1}
    """

    def images(self) -> Iterable[SourceImage | SkippedImage]:
        """Yield every image of the source.

        A build calls this method several times, and every call must yield the same images.

        Returns:
            A `SourceImage` for each image. Built-in sources also yield a `SkippedImage` for each
            file that they reject, which becomes a row of `skipped.csv`.
        """
        ...
