"""A fit as one netCDF-4 file. docs/saving.md describes the format.

At its root are the draws, for people and other programs. The group `gpost` holds what a fit is rebuilt from: a JSON
manifest and the arrays that it names. One checksum covers the numbers of both.
"""

import hashlib
import io
import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np

from gpost.covariance.resources import numerics
from gpost.errors import GpostError, TooLargeError
from gpost.posterior.atomic import replacing
from gpost.posterior.export import SAMPLE, Group, labelled_draws
from gpost.posterior.manifest import CustomClassError, Unpacker, pack
from gpost.posterior.migration import from_format_1
from gpost.posterior.record import Info, Posterior
from gpost.posterior.saved import SavedFit, from_saved, to_saved
from gpost.spec.base import Array, Spec
from gpost.spec.model import ModelSpec

if TYPE_CHECKING:
    import h5netcdf
    import h5py

FORMAT = b"gpost fit"
VERSION = 2
RECORD_GROUP = "gpost"
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
MOST_SAVED_ROWS = 200_000  # where the statistics can stand in for the rows
NAME_LETTERS = 60  # netCDF allows a name 256 bytes, and a letter may take four
UNWRITABLE = r"[\x00-\x1f\x7f\ud800-\udfff]"  # control characters, and the halves of pairs that UTF-8 cannot encode

type FilePath = str | os.PathLike[str]


class FileError(GpostError):
    """A sound file that is not a fit that this version can read."""


class Contents(NamedTuple):
    version: int
    arrays: dict[str, Array]  # the manifest, and those that it names


def save(posterior: Posterior, info: Info, path: FilePath) -> None:
    _check_path(path)
    with numerics():
        saved = _without_spare_rows(to_saved(posterior))
        draws = labelled_draws(posterior, _variable_name, [RECORD_GROUP])
    content = _as_netcdf(draws, _pack_all(saved, info))
    with replacing(path) as temporary, temporary.open("wb") as out:
        out.write(content)
        out.flush()
        os.fsync(out.fileno())


def _check_path(path: object) -> None:
    if not isinstance(path, str | os.PathLike):
        raise GpostError(f"path must be the name of a file, such as 'fit.nc', not a {type(path).__name__}.")


def _without_spare_rows(saved: SavedFit) -> SavedFit:
    data = saved.data
    has_few_rows = data.rows is not None and data.size <= MOST_SAVED_ROWS
    if saved.statistics is None or has_few_rows:
        return saved
    likelihood = saved.model.likelihood
    emptied = {name: np.empty(0) for name, each in likelihood.known.items() if not isinstance(each, str)}
    return replace(
        saved,
        model=saved.model.replace(likelihood=likelihood.with_arguments(emptied)),
        data=replace(data, rows=None, left_out=data.left_out[:0], stream=None),
    )


def _variable_name(name: str) -> str:
    """netCDF takes no slash or control character, no space at the end, and no punctuation at the start."""
    return re.sub(rf"/|{UNWRITABLE}|^\W|\s$|^$", "_", name[:NAME_LETTERS])


def _pack_all(saved: SavedFit, info: Info) -> dict[str, Array]:
    """The arrays of the record, and its manifest as one more."""
    sample_is_all_rows = saved.data.rows is saved.data.sample
    if sample_is_all_rows:
        saved = replace(saved, data=replace(saved.data, rows=None))
    arrays: dict[str, Array] = {}
    manifest = {
        "fit": pack(saved, "fit", arrays),
        "info": pack(info, "info", arrays),
        "sample_is_all_rows": sample_is_all_rows,
    }
    text = json.dumps(manifest, allow_nan=False, separators=(",", ":"))
    return arrays | {"manifest": np.frombuffer(text.encode(), np.uint8)}


def _as_netcdf(draws: Group, arrays: dict[str, Array]) -> memoryview:
    """Built in memory, as HDF5 does not recover from a full disk. Its 1.8 layout checksums its own structure."""
    import h5netcdf

    shown = {f"/{name}": np.ascontiguousarray(each.values, "<f8") for name, each in draws.variables.items()}
    buffer = io.BytesIO()
    with h5netcdf.File(buffer, "w", libver=("v108", "v108")) as file:
        # Text of a fixed length lies in the checksummed structure, and other text does not.
        file.attrs["format"] = np.bytes_(FORMAT)
        file.attrs["format_version"] = VERSION
        file.attrs["gpost_version"] = np.bytes_(metadata.version("gpost"))
        file.attrs["sha256"] = np.bytes_(_checksum(arrays | shown))
        _write_draws(file, draws)
        _write_record(file.create_group(RECORD_GROUP), arrays)
    return buffer.getbuffer()


def _write_draws(file: "h5netcdf.File", draws: Group) -> None:
    import h5py

    for axis, labels in draws.coordinates.items():
        file.dimensions[axis] = len(labels)
        if labels.dtype.kind == "U":
            texts = np.array([re.sub(UNWRITABLE, "_", label) for label in labels], object)
            file.create_variable(axis, [axis], h5py.string_dtype(), data=texts)
        else:
            file.create_variable(axis, [axis], data=labels)
    for name, variable in draws.variables.items():
        file.create_variable(name, variable.axes, "<f8", data=variable.values)


def _write_record(group: "h5netcdf.Group", arrays: dict[str, Array]) -> None:
    """Axes other than (chain, draw) go by their length."""
    for name, array in arrays.items():
        leading = SAMPLE if name.startswith("fit.draws.") else ()
        lengths = array.shape[len(leading) :]
        for length in lengths:
            if f"n{length}" not in group.dimensions:
                group.dimensions[f"n{length}"] = length
        group.create_variable(name, (*leading, *(f"n{length}" for length in lengths)), data=array)


def _checksum(arrays: Mapping[str, Array]) -> bytes:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode())
        digest.update(arrays[name].data)
    return digest.hexdigest().encode()


def load(path: FilePath, model_class: type[ModelSpec], custom: Sequence[type] = ()) -> tuple[Posterior, Info]:
    _check_path(path)
    classes = _custom_classes(custom)
    source = Path(path).expanduser()
    if not source.is_file():
        raise GpostError(f"Cannot read {path}: there is no such file. Check the path.")
    with source.open("rb") as stream:
        if not HDF5_SIGNATURE.startswith(stream.read(len(HDF5_SIGNATURE))):
            raise _foreign(path)
        try:
            contents = _read(stream, path, source.stat().st_size)
            with numerics():
                return _rebuild(contents.version, Unpacker(contents.arrays, model_class, classes))
        except FileError, CustomClassError, TooLargeError, ImportError:
            raise
        except Exception as error:  # HDF5 and the records' constructors each fail in many ways
            raise GpostError(
                f"{path} is damaged or cut short, so the fit cannot be read. Copy it again, or save the fit again."
            ) from error


def _custom_classes(custom: object) -> dict[str, type]:
    given = list(custom) if isinstance(custom, list | tuple | set) else [custom]
    classes = [each for each in given if isinstance(each, type) and issubclass(each, Spec)]
    if len(classes) < len(given):
        raise GpostError(f"custom must list your kernel or likelihood classes, as in [MyKernel], not {custom!r}.")
    return {each.__name__: each for each in classes}


def _foreign(path: FilePath) -> FileError:
    return FileError(f"{path} is not a gpost fit. Give a file that fit.save or `gpost fit --out` wrote.")


def _read(stream: BinaryIO, path: FilePath, file_size: int) -> Contents:
    """Reads through h5py, which unlike a netCDF reader visits only the structures that HDF5 checksums."""
    import h5py

    with h5py.File(stream, "r") as file:
        version = _version(file, path)
        group = file if version == 1 else _member(file, RECORD_GROUP)
        variables = {name: _member(group, name) for name in group if name.split(".")[0] in ("manifest", "fit", "info")}
        if version > 1:
            variables |= _shown_draws(file)
        for name, variable in variables.items():
            # Outside storage and filters would have HDF5 open other files or load plug-ins.
            if variable.chunks or variable.external or variable.is_virtual or variable.dtype.kind not in "fiu":
                raise ValueError(f"{name} is not a plain array")
        if sum(variable.nbytes for variable in variables.values()) > file_size:
            raise ValueError("the arrays are larger than the file")
        arrays = {name: variable[...] for name, variable in variables.items()}
        if file.attrs["sha256"] != _checksum(arrays):
            raise ValueError("the checksum differs")
    return Contents(version, arrays)


def _version(file: "h5py.File", path: FilePath) -> int:
    mark = file.attrs["format"] if "format" in file.attrs else None  # `get` hides damage
    if not isinstance(mark, bytes) or mark != FORMAT:
        raise _foreign(path)
    version = np.asarray(file.attrs["format_version"]).item()
    if version > VERSION:
        raise FileError(
            f"{path} has format {version}, from a newer gpost, and this one reads formats up to {VERSION}. "
            "Upgrade gpost."
        )
    return version


def _member(group: "h5py.Group", name: str) -> "h5py.Group | h5py.Dataset":
    """Never through a link, which could lead to another file."""
    import h5py

    if not isinstance(group.get(name, getlink=True), h5py.HardLink):
        raise ValueError(f"{name} is a link")
    return group[name]


def _shown_draws(file: "h5py.File") -> dict[str, "h5py.Dataset"]:
    """The variables at the root, less the labels, which have one axis."""
    members = {name: _member(file, name) for name in file if name != RECORD_GROUP}
    return {f"/{name}": member for name, member in members.items() if member.ndim > 1}


def _rebuild(version: int, unpack: Unpacker) -> tuple[Posterior, Info]:
    manifest = json.loads(unpack.arrays["manifest"].tobytes())
    saved = from_format_1(manifest["posterior"], unpack) if version == 1 else unpack(manifest["fit"])
    info = unpack(manifest["info"])
    if not (isinstance(saved, SavedFit) and isinstance(info, Info)):
        raise ValueError("the manifest holds other records than a fit's")
    if manifest["sample_is_all_rows"]:
        saved = replace(saved, data=replace(saved.data, rows=saved.data.sample))
    return from_saved(saved), info
