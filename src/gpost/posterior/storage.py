"""A fit as one netCDF-4 file: a JSON manifest, the arrays that it names, and a checksum of both."""

import hashlib
import io
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np

from gpost.covariance.resources import numerics
from gpost.errors import GpostError, TooLargeError
from gpost.posterior.atomic import replacing
from gpost.posterior.manifest import CustomClassError, Unpacker, pack
from gpost.posterior.migration import from_format_1
from gpost.posterior.record import Info, Posterior
from gpost.spec.base import Array, Spec
from gpost.spec.model import ModelSpec

FORMAT, VERSION = b"gpost fit", 2
HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"
MOST_SAVED_ROWS = 200_000  # where the statistics can stand in for the rows


class FileError(GpostError):
    """A sound file that is not a fit that this version can read."""


def save(posterior: Posterior, info: Info, path: Any) -> None:
    import h5netcdf

    _check_path(path)
    posterior = _without_spare_rows(posterior)
    shared = posterior.data.rows is posterior.data.sample
    if shared:
        posterior = replace(posterior, data=replace(posterior.data, rows=None))
    arrays: dict[str, Array] = {}
    manifest = {"posterior": pack(posterior, "fit", arrays), "info": pack(info, "info", arrays)}
    text = json.dumps(manifest | {"sample_is_all_rows": shared}, allow_nan=False, separators=(",", ":"))
    arrays["manifest"] = np.frombuffer(text.encode(), np.uint8)

    # Built in memory, as HDF5 does not recover from a full disk. Its 1.8 layout checksums its own structure.
    with h5netcdf.File(buffer := io.BytesIO(), "w", libver=("v108", "v108")) as file:
        texts = {"format": FORMAT, "gpost_version": metadata.version("gpost").encode(), "sha256": _checksum(arrays)}
        file.attrs.update({name: np.bytes_(each) for name, each in texts.items()} | {"format_version": VERSION})
        for name, array in arrays.items():
            axes = [f"n{length}" for length in array.shape]
            if name.startswith("fit.trace."):
                axes[:2] = "chain", "draw"
            for axis, length in zip(axes, array.shape, strict=True):
                if axis not in file.dimensions:
                    file.dimensions[axis] = length
            file.create_variable(name, axes, data=array)
    with replacing(path) as temporary, temporary.open("wb") as out:
        out.write(buffer.getbuffer())
        out.flush()
        os.fsync(out.fileno())


def _without_spare_rows(posterior: Posterior) -> Posterior:
    data, model = posterior.data, posterior.model
    if posterior.statistics is None or (data.rows is not None and data.size <= MOST_SAVED_ROWS):
        return posterior
    emptied = {name: np.empty(0) for name, each in model.likelihood.known.items() if not isinstance(each, str)}
    return replace(
        posterior,
        model=model.replace(likelihood=model.likelihood.replace(**emptied)),
        data=replace(data, rows=None, left_out=data.left_out[:0], stream=None),
    )


def _checksum(arrays: Mapping[str, Array]) -> bytes:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        digest.update(name.encode())
        digest.update(arrays[name].data)
    return digest.hexdigest().encode()


def _check_path(path: Any) -> None:
    if not isinstance(path, str | os.PathLike):
        raise GpostError(f"path must be the name of a file, such as 'fit.nc', not a {type(path).__name__}.")


def load(path: Any, model_class: type[ModelSpec], custom: Sequence[type] = ()) -> tuple[Posterior, Info]:
    _check_path(path)
    classes: list[Any] = list(custom) if isinstance(custom, list | tuple | set) else [custom]
    if not all(isinstance(each, type) and issubclass(each, Spec) for each in classes):
        raise GpostError(f"custom must list your kernel or likelihood classes, as in [MyKernel], not {custom!r}.")
    source = Path(path).expanduser()
    if not source.is_file():
        raise GpostError(f"Cannot read {path}: there is no such file. Check the path.")
    with source.open("rb") as stream:
        if not HDF5_SIGNATURE.startswith(stream.read(len(HDF5_SIGNATURE))):
            raise _foreign(path)
        try:
            version, arrays = _read_arrays(stream, path, source.stat().st_size)
            return _rebuild(version, arrays, model_class, {each.__name__: each for each in classes})
        except (FileError, CustomClassError, TooLargeError, ImportError):
            raise
        except Exception as error:  # HDF5 and the records' constructors each fail in many ways
            raise GpostError(
                f"{path} is damaged or cut short, so the fit cannot be read. Copy it again, or save the fit again."
            ) from error


def _foreign(path: Any) -> FileError:
    return FileError(f"{path} is not a gpost fit. Give a file that fit.save or `gpost fit --out` wrote.")


def _read_arrays(stream: Any, path: Any, size: int) -> tuple[int, dict[str, Array]]:
    """Reads through h5py, which unlike a netCDF reader visits only the structures that HDF5 checksums."""
    import h5py

    with h5py.File(stream, "r") as file:
        mark = file.attrs["format"] if "format" in file.attrs else None  # noqa: SIM401  (`get` hides damage)
        if not isinstance(mark, bytes) or mark != FORMAT:
            raise _foreign(path)
        if (version := np.asarray(file.attrs["format_version"]).item()) > VERSION:
            raise FileError(
                f"{path} has format {version}, from a newer gpost, and this one reads formats up to "
                f"{VERSION}. Upgrade gpost."
            )
        arrays = {}
        for name in file:
            if name.partition(".")[0] in ("manifest", "fit", "info"):
                # Links, outside storage and filters would have HDF5 open other files or load plug-ins.
                if not isinstance(file.get(name, getlink=True), h5py.HardLink):
                    raise ValueError(f"{name} is a link")
                variable = file[name]
                if variable.chunks or variable.external or variable.is_virtual or variable.dtype.kind not in "fiu":
                    raise ValueError(f"{name} is not a plain array")
                if (size := size - variable.nbytes) < 0:
                    raise ValueError("the arrays are larger than the file")
                arrays[name] = variable[...]
        if file.attrs["sha256"] != _checksum(arrays):
            raise ValueError("the checksum differs")
    return version, arrays


def _rebuild(
    version: int, arrays: dict[str, Array], model_class: type[ModelSpec], custom: dict[str, type]
) -> tuple[Posterior, Info]:
    manifest, unpack = json.loads(arrays["manifest"].tobytes()), Unpacker(arrays, model_class, custom)
    if version == 1:
        manifest = from_format_1(manifest)
    posterior, info = unpack(manifest["posterior"]), unpack(manifest["info"])
    if manifest["sample_is_all_rows"]:
        posterior = replace(posterior, data=replace(posterior.data, rows=posterior.sample))
    with numerics():
        if not isinstance(info, Info) or posterior.trace.theta.shape[2] != posterior.assembly.parameters.size:
            raise ValueError("the draws are not those of the model")
    return posterior, info
