"""What Linux can tell of an open file beyond `stat`. Elsewhere, and where it may not, nothing is known."""

import errno
import fcntl
import functools
import os
import signal
import sys
from contextlib import suppress

_FS_IOC_GETVERSION = 0x80087601
# These refuse a lease for reasons of their own, with the same error as for a writer.
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb")


def inode_of(descriptor: int, found: os.stat_result) -> str:
    """The inode's number, and its generation where the file system has one. A number alone is soon used again."""
    if not found.st_ino:  # some network file systems number no files
        return ""
    if sys.platform == "linux":
        with suppress(OSError):
            return f"{found.st_ino}:{fcntl.ioctl(descriptor, _FS_IOC_GETVERSION, bytes(8))[:4].hex()}"
    return str(found.st_ino)


def has_writer(descriptor: int) -> bool:
    """Whether a process has the file open for writing, which is when Linux refuses a read lease.

    Only the file's owner, or a process with CAP_LEASE, may ask. The lease ends when the descriptor is closed.
    """
    if sys.platform != "linux":
        return False
    try:
        # A writer that comes meanwhile is announced by a signal, and the usual one would end this process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return error.errno == errno.EAGAIN and not _is_on_network(os.fstat(descriptor).st_dev)
    return False


@functools.cache
def _is_on_network(device: int) -> bool:
    import psutil  # which most commands can do without

    for mount in psutil.disk_partitions(all=True):
        with suppress(OSError):
            if mount.fstype.startswith(_NETWORK_FILE_SYSTEMS) and os.stat(mount.mountpoint).st_dev == device:
                return True
    return False
