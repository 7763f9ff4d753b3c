"""The reader of image collections, for directories, archives and Hub repositories alike.

It follows the Hugging Face imagefolder convention (metadata tables, and directories that name
splits and classes) and the WebDataset convention (shards and sidecars).
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from gapgen.artwork import SkippedImage
from gapgen.errors import GapgenError
from gapgen.images.decode import BadImageError
from gapgen.recipe import Recipe
from gapgen.sources.archive import Archive
from gapgen.sources.arrow import (
    ClassNames,
    assign_table_split,
    has_image_column,
    read_table_images,
)
from gapgen.sources.columns import ColumnFilter
from gapgen.sources.members import CONTAINER_ROLES, Member, Role, get_role
from gapgen.sources.metadata import ImageIndex, read_metadata
from gapgen.sources.protocol import SourceImage
from gapgen.sources.sidecars import match_sidecars, read_sidecar
from gapgen.sources.splits import (
    find_split_in_words,
    infer_container_splits,
    infer_path_splits,
    parse_split_name,
)

MAX_PREVIEW_COUNT = 10
"""The largest number of images beside a dataset's files that are regarded as previews."""


@dataclass
class _FileGroup:
    """The members of one archive, or the files outside archives. Keys are member names."""

    id_prefix: str = ""
    archive: Archive | None = None
    images: dict[str, Member] = field(default_factory=dict)
    """The files that are not known to be something else. Their content decides."""
    sidecar_fields: dict[str, dict[str, str]] = field(default_factory=dict)
    table_fields: dict[str, dict[str, str]] = field(default_factory=dict)
    metadata_tables: list[Member] = field(default_factory=list)
    skipped: list[SkippedImage] = field(default_factory=list)

    def list_image_names(self) -> list[str]:
        return [name for name in self.images if get_role(name) is Role.IMAGE]

    def list_stored_paths(self, name: str) -> list[str]:
        """Return the paths of a member, without and with the directories that all members share."""
        if not self.archive or not self.archive.shared_directories:
            return [name]
        return [name, "/".join((*self.archive.shared_directories, name))]


@dataclass
class _Contents:
    """Everything about a collection but the image data and the rows of its image tables."""

    groups: list[_FileGroup]
    image_tables: dict[str, Path]
    skipped: list[SkippedImage]
    fields: dict[str, dict[str, str]] = field(default_factory=dict)
    """The fields of each image of `groups`, by ID."""


class CollectionSource:
    """The images among a set of files, and in the archives and tables among them.

    Args:
        files: The local path of each file, by its POSIX name within the source. The name prefixes
            the IDs of a container's images. It is empty if the source is a single container.
        recipe: The settings for the image column and for further columns.
        skipped: The entries that were rejected when the files were listed.
        file_splits: The split of each file, by name. By default it is inferred from the names.
        class_names: The class names of table columns whose files do not name them.
        pending_names: The files of the collection that `add_files` may add later.
    """

    def __init__(
        self,
        files: Mapping[str, Path],
        recipe: Recipe,
        skipped: Sequence[SkippedImage] = (),
        *,
        file_splits: Mapping[str, str] | None = None,
        class_names: ClassNames | None = None,
        pending_names: Iterable[str] = (),
    ) -> None:
        self._files = dict(files)
        self._image_column = recipe.image_column
        self._column_filter = ColumnFilter(recipe.keep_column)
        self._skipped = skipped
        if file_splits is None:
            containers = (name for name in files if get_role(name) in CONTAINER_ROLES)
            file_splits = infer_container_splits(containers)
        self._file_splits = file_splits
        self._class_names = class_names or {}
        self._pending_names = set(pending_names)
        self._archive_groups: dict[str, _FileGroup] = {}
        self._contents: _Contents | None = None

    def add_files(self, files: Mapping[str, Path]) -> None:
        self._files.update(files)
        self._pending_names -= files.keys()
        self._contents = None

    def images(self) -> Iterator[SourceImage | SkippedImage]:
        contents = self._contents = self._contents or self._read_contents()
        yield from contents.skipped
        for group in contents.groups:
            if group.archive:
                with group.archive.open_members() as get_data:
                    for name, member in group.images.items():
                        yield _create_image(group.id_prefix + name, get_data(member), contents)
            else:
                for name, member in group.images.items():
                    yield _create_image(name, member.data, contents)
        has_several_splits = len(set(self._file_splits.values())) > 1
        for name, path in contents.image_tables.items():
            items = read_table_images(
                path,
                self._image_column,
                _get_id_prefix(name),
                self._column_filter,
                self._class_names,
            )
            yield from assign_table_split(
                items, self._file_splits.get(name, ""), has_several_splits
            )
        self._column_filter.report_columns()

    def _read_contents(self) -> _Contents:
        files_by_role = defaultdict[Role, dict[str, Path]](dict)
        loose_members = []
        for name, path in self._files.items():
            role = get_role(name or path.name)
            files_by_role[role][name] = path
            if role not in CONTAINER_ROLES:
                loose_members.append(Member(name, path.stat().st_size, path))
        loose_group = self._group_members(loose_members)
        contents = _Contents([loose_group], {}, list(self._skipped))
        self._add_archives(contents, files_by_role[Role.ARCHIVE])
        self._add_tables(contents, files_by_role[Role.TABLE])
        for group in contents.groups:
            contents.skipped += (
                replace(item, source_id=group.id_prefix + item.source_id) for item in group.skipped
            )
        self._collect_fields(contents)
        _skip_previews(contents)
        self._add_directory_labels(contents)
        return contents

    def _add_archives(self, contents: _Contents, paths: Mapping[str, Path]) -> None:
        loose_files = _get_file_signatures(contents.groups[0])
        for name, path in paths.items():
            if name not in self._archive_groups:
                self._archive_groups[name] = self._read_archive(name, path)
            group = self._archive_groups[name]
            if group.list_image_names() and _get_file_signatures(group) <= loose_files:
                detail = "the source also has its extracted files"
                contents.skipped.append(SkippedImage(name, "duplicate", detail))
            elif name and not (group.images or group.skipped):
                contents.skipped.append(SkippedImage(name, "no image", "an empty archive"))
            else:
                contents.groups.append(group)

    def _add_tables(self, contents: _Contents, paths: Mapping[str, Path]) -> None:
        may_have_images = self._pending_names or any(
            group.list_image_names() for group in contents.groups
        )
        image_tables = {name: path for name, path in paths.items() if has_image_column(path)}
        # If the source has no images, reading its tables raises an error that lists their columns.
        contents.image_tables = image_tables if image_tables or may_have_images else dict(paths)
        contents.skipped += (
            SkippedImage(name, "not an image", "a table without a column of images")
            for name in paths
            if name not in contents.image_tables
        )

    def _read_archive(self, name: str, path: Path) -> _FileGroup:
        archive = Archive(path)
        group = self._group_members(archive.members)
        group.archive = archive
        group.id_prefix = _get_id_prefix(name)
        group.skipped[:0] = archive.skipped
        image_paths = {name: group.list_stored_paths(name) for name in group.images}
        group.table_fields = self._read_metadata_tables(group, image_paths)
        return group

    def _group_members(self, members: Iterable[Member]) -> _FileGroup:
        """Sort `members` by role, and read the sidecars."""
        group = _FileGroup()
        sidecars = {}
        for member in members:
            role = get_role(member.name)
            if role is Role.METADATA:
                group.metadata_tables.append(member)
            elif role is Role.SIDECAR:
                sidecars[member.name] = member
            elif role in CONTAINER_ROLES:
                detail = "an archive or a table inside an archive; extract it first"
                group.skipped.append(SkippedImage(member.name, "nested container", detail))
            else:
                group.images[member.name] = member
        # A sidecar such as `notes.txt` does not describe `notes.pdf`.
        described_names = [
            name for name in group.images if get_role(name) is Role.IMAGE or "." not in name
        ]
        for name, image_names in match_sidecars(sidecars, described_names).items():
            if not image_names:
                group.skipped.append(SkippedImage(name, "not an image"))
                continue
            try:
                fields = self._column_filter.select_fields(read_sidecar(sidecars[name]))
            except BadImageError as error:
                group.skipped.append(SkippedImage(name, error.reason, error.detail))
                continue
            for image_name in image_names:
                group.sidecar_fields.setdefault(image_name, {}).update(fields)
        return group

    def _read_metadata_tables(
        self, group: _FileGroup, image_paths: Mapping[str, Sequence[str]]
    ) -> dict[str, dict[str, str]]:
        """Return the fields of each image from the tables in the nearest directory that has any."""
        tables_by_directory = defaultdict[PurePosixPath, list[Member]](list)
        for table in group.metadata_tables:
            tables_by_directory[PurePosixPath(table.name).parent].append(table)
        fields: dict[str, dict[str, str]] = {}
        for directory in sorted(tables_by_directory, key=lambda path: len(path.parts)):
            image_index = ImageIndex(image_paths, directory)
            directory_fields: dict[str, dict[str, str]] = {}
            for table in tables_by_directory[directory]:
                path = group.archive.path / table.name if group.archive else self._files[table.name]
                try:
                    content = table.read_bytes()
                except (BadImageError, OSError) as error:
                    raise GapgenError(f"Cannot read {path}: {error}") from None
                expects_all_images = bool(group.archive) or not self._pending_names
                rows = read_metadata(
                    path, content, image_index, self._column_filter, expects_all_images
                )
                for image_id, row in rows.items():
                    earlier_row = directory_fields.get(image_id, {})
                    if earlier_row | row != row | earlier_row:
                        raise GapgenError(
                            f"{path} and another metadata table in its directory have different "
                            f"values for {image_id}. Remove one of the tables."
                        )
                    directory_fields[image_id] = earlier_row | row
            fields.update(directory_fields)
        return fields

    def _collect_fields(self, contents: _Contents) -> None:
        """Merge each image's fields. Sidecars override its file's split, and tables both."""
        loose_group = contents.groups[0]
        outer_fields = {}
        if loose_group.metadata_tables and contents.image_tables:
            detail = "metadata tables do not apply to tables of images"
            contents.skipped += (
                SkippedImage(table.name, "not an image", detail)
                for table in loose_group.metadata_tables
            )
        elif loose_group.metadata_tables:
            outer_fields = self._read_metadata_tables(loose_group, _list_image_paths(contents))
        splits = set(self._file_splits.values())
        for group in contents.groups:
            for name in group.images:
                image_id = group.id_prefix + name
                file_name = group.id_prefix.removesuffix("/") if group.archive else name
                # `train` alone is the name of unsplit data.
                split = "" if splits == {"train"} else self._file_splits.get(file_name, "")
                contents.fields[image_id] = {
                    "split": split,
                    **group.sidecar_fields.get(name, {}),
                    **outer_fields.get(image_id, {}),
                    **group.table_fields.get(name, {}),
                }

    def _add_directory_labels(self, contents: _Contents) -> None:
        """Label images with the names of their directories, unless a metadata table exists."""
        if any(group.metadata_tables for group in contents.groups):
            return
        loose_group, *archive_groups = contents.groups
        pending_images = [name for name in self._pending_names if get_role(name) is Role.IMAGE]
        loose_paths = {name: name for name in (*loose_group.list_image_names(), *pending_images)}
        member_paths = {}
        for group in archive_groups:
            for name in group.list_image_names():
                # The only directory of an archive is a class, as in `cats.zip` with `cats/1.jpg`.
                stored_path = group.list_stored_paths(name)[-1]
                path = stored_path if stored_path.count("/") == 1 else name
                member_paths[group.id_prefix + name] = path
        for image_paths in (loose_paths, member_paths):
            for image_id, label in _infer_labels(image_paths).items():
                if image_id in contents.fields:
                    contents.fields[image_id].setdefault("label", label)
                    self._column_filter.allow_column("label")


def _get_id_prefix(container_name: str) -> str:
    return f"{container_name}/" if container_name else ""


def _create_image(
    image_id: str, data: Path | bytes | Callable[[], bytes], contents: _Contents
) -> SourceImage:
    fields = dict(contents.fields[image_id])
    split = fields.pop("split")
    return SourceImage(image_id, data, fields, split)


def _get_file_signatures(group: _FileGroup) -> set[tuple[str, int]]:
    """Return the file name and the size of each image."""
    return {
        (name.rpartition("/")[2], group.images[name].byte_count)
        for name in group.list_image_names()
    }


def _list_image_paths(contents: _Contents) -> dict[str, list[str]]:
    """Return the paths of each image by ID, including those it has if its archive is extracted."""
    image_paths = {}
    for group in contents.groups:
        directory = PurePosixPath(group.id_prefix).parent
        for name in group.images:
            extracted_paths = [str(directory / path) for path in group.list_stored_paths(name)]
            image_paths[group.id_prefix + name] = [group.id_prefix + name, *extracted_paths]
    return image_paths


def _skip_previews(contents: _Contents) -> None:
    """Skip a few images without a split beside image tables, or beside archives with splits."""
    loose_group, *archive_groups = contents.groups
    loose_names = loose_group.list_image_names()
    if len(loose_names) > MAX_PREVIEW_COUNT or _has_splits(loose_names, contents):
        return
    member_ids = [
        group.id_prefix + name for group in archive_groups for name in group.list_image_names()
    ]
    has_split_archives = len(member_ids) > len(loose_names) and (
        _has_splits(member_ids, contents)
        or any(infer_path_splits(group.list_image_names()) for group in archive_groups)
    )
    if contents.image_tables or has_split_archives:
        for name in loose_names:
            del loose_group.images[name]
            detail = "an image beside the source's shards"
            contents.skipped.append(SkippedImage(name, "outside the shards", detail))


def _has_splits(image_ids: Collection[str], contents: _Contents) -> bool:
    has_split_field = any(contents.fields[image_id]["split"] for image_id in image_ids)
    return has_split_field or bool(infer_path_splits(image_ids))


def _infer_labels(image_paths: Mapping[str, str]) -> dict[str, str]:
    """Return each image's directory name, if all are equally deep and the names differ.

    Directories that name splits are disregarded.
    """
    directories = {image_id: path.rpartition("/")[0] for image_id, path in image_paths.items()}
    class_paths = {
        directory: [part for part in directory.split("/") if part and not parse_split_name(part)]
        for directory in set(directories.values())
    }
    if len({len(parts) for parts in class_paths.values()}) != 1:
        return {}
    labels = {directory: parts[-1] for directory, parts in class_paths.items() if parts}
    distinct_labels = set(labels.values())
    if len(distinct_labels) <= 1 or all(map(find_split_in_words, distinct_labels)):
        return {}
    return {image_id: labels[directory] for image_id, directory in directories.items()}
