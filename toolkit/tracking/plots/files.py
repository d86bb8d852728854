"""The plots of a run that has ended, as files: drawn once, by whichever process comes first."""

from contextlib import ExitStack, suppress

from toolkit.storage import RunFolder, locked
from toolkit.system.files import write_atomically


def plot_files(folder: RunFolder) -> dict[str, bytes]:
    """The run's plots as PNG files, by name. They are kept in the folder, if it can be written."""
    place = folder.path / "plots"
    with ExitStack() as stack:
        with suppress(OSError):
            stack.enter_context(locked(folder.path / ".plots.lock"))
        files = [] if place.is_symlink() else [x for x in place.glob("*.png") if not x.is_symlink()]
        if files and (place / ".drawn").exists():
            return {file.name: file.read_bytes() for file in files}
        from toolkit.tracking.plots.drawing import draw_plots

        images = draw_plots(folder)
        if not place.is_symlink():
            with suppress(OSError):
                for name, content in (images | {".drawn": b""}).items():
                    write_atomically(place / name, content)
        return images
