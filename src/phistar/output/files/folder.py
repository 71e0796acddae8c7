"""Writing files so that a failure leaves the earlier ones whole, and other people's are never touched."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatch
from pathlib import Path

from phistar.errors import InputError

# In a report's folder: the SHA-256 of each file that we wrote. Any other file, or an edited one, is not ours.
MANIFEST = ".phistar-files.json"


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. Choose another place.") from None


def _scratch(folder: Path) -> tempfile.TemporaryDirectory[str]:
    """A hidden folder on the same file system, so that files leave it by renaming."""
    return tempfile.TemporaryDirectory(prefix=".phistar-partial-", dir=folder)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary file, which becomes `path` in one step if the block succeeds. A link is followed."""
    with _writing(path):
        target = path.resolve()
        if target.exists() and not target.is_file():
            raise InputError(f"{path} is not an ordinary file. Give the name of one.")
        with _scratch(target.parent) as scratch:
            yield Path(scratch, path.name)
            os.replace(Path(scratch, path.name), target)


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _ours(folder: Path) -> dict[str, str]:
    """The files that an earlier run left, unchanged since, with their digests."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        listed = {name: list(digests) for name, digests in manifest.items()}
    except (FileNotFoundError, ValueError, AttributeError, TypeError):
        return {}
    named = [path for path in folder.iterdir() if path.name in listed]
    files = [path for path in named if path.is_file() and not path.is_symlink()]
    return {path.name: digest for path in files if (digest := _digest(path)) in listed[path.name]}


def _refuse_others(folder: Path, patterns: Iterable[str], ours: dict[str, str]) -> None:
    patterns = [pattern.lower() for pattern in patterns]
    for path in sorted(folder.iterdir()):
        if path.name not in ours and any(fnmatch(path.name.lower(), pattern) for pattern in patterns):
            raise InputError(
                f"{path} was not written by phistar, or has been edited since, and would be overwritten. "
                "Move it, or choose another folder."
            )


def check_folder(folder: Path, patterns: Iterable[str]) -> None:
    """Stop now if files with such names could not be put in `folder` later. It leaves nothing behind."""
    with _writing(folder):
        nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.lexists(each))
        _scratch(nearest).cleanup()
        if folder.exists():
            _refuse_others(folder, patterns, _ours(folder))


def publish(folder: Path, files: dict[str, bytes]) -> None:
    """Exchange our earlier files in `folder` for these: all of them, or on any failure none."""
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        earlier = _ours(folder)
        _refuse_others(folder, files, earlier)
        digests = {name: [hashlib.sha256(content).hexdigest()] for name, content in files.items()}
        # Until the exchange is over both sets are listed, so that a rerun can clear up after a killed one.
        both = digests | {name: [digest, *digests.get(name, [])] for name, digest in earlier.items()}
        with _scratch(folder) as scratch:
            for name, content in files.items():
                Path(scratch, name).write_bytes(content)
            moves = [(folder / name, Path(scratch, f"earlier {name}")) for name in earlier]
            moves += [(Path(scratch, name), folder / name) for name in files]
            begun = 0
            try:
                _write_manifest(folder, both)
                for source, target in moves:
                    begun += 1
                    os.replace(source, target)
                _write_manifest(folder, digests)
            except BaseException:
                for source, target in reversed(moves[:begun]):
                    if not source.exists():
                        os.replace(target, source)
                _write_manifest(folder, {name: [digest] for name, digest in earlier.items()})
                raise


def _write_manifest(folder: Path, digests: dict[str, list[str]]) -> None:
    with _scratch(folder) as scratch:
        Path(scratch, MANIFEST).write_text(json.dumps(digests, indent=1))
        os.replace(Path(scratch, MANIFEST), folder / MANIFEST)
