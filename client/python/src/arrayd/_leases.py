"""Names under which this process keeps arrays on the server, for as long as it needs them and no longer."""

import atexit
import contextlib
import itertools
import os
import secrets
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from arrayd._errors import Error
from arrayd._transport import Transport

# How often arrays that nothing refers to are dropped.
_DROP_SECONDS = 0.5
# Renewing and dropping are tried again later, and must not hold up the process's exit.
_MAINTENANCE_OPTIONS: dict[str, Any] = {"retries": 0, "patience": 5}


class _Folder:
    """A prefix of names. It is renewed as a whole, by every process that has a lease in it."""

    def __init__(self) -> None:
        self.prefix = f"clients/{secrets.token_hex(12)}/"
        self.numbers = itertools.count()
        # After a fork another process may need any of its arrays, so they are left to expire.
        self.is_shared = False
        self.is_used = False
        # Names that hold an array which is no longer needed. Writing over one spares a request.
        self.free: deque[str] = deque()
        # Names, and prefixes with a `*`, that a request may still write to, since its outcome is unknown.
        self.doubtful: deque[str] = deque()


class Lease:
    """A name, whose array is dropped soon after this object is."""

    def __init__(self, folder: _Folder, filled: str | None = None) -> None:
        """Takes a name, unless it is given one that has been `filled` already."""
        self._folder, folder.is_used = folder, True
        try:
            self.name, self.is_filled = filled or folder.free.pop(), True
        except IndexError:
            self.name, self.is_filled = f"{folder.prefix}{next(folder.numbers)}", False
        self.is_doubtful = False
        # The version of the array that this process stored there. Every request that reads it names that.
        self.version = 0

    def __del__(self) -> None:
        # It may run on any thread at any point, so it takes no lock and uses no network.
        if not self._folder.is_shared and (self.is_filled or self.is_doubtful):
            (self._folder.doubtful if self.is_doubtful else self._folder.free).append(self.name)


class Leases:
    def __init__(self, transport: Transport, ttl: float) -> None:
        self.ttl, self._transport = ttl, transport
        self._folders = weakref.WeakSet[_Folder]()
        self._open_folder()
        self._lock = threading.Lock()
        self._is_maintained = False
        _ALL.add(self)

    def take(self) -> Lease:
        return Lease(self._folder)

    def take_prefix(self) -> tuple[str, Callable[[str], Lease]]:
        """A prefix under which a request may save any number of arrays, and what leases each of those."""
        folder = self._folder
        folder.is_used = True
        # Only digits make a name temporary. No other lease's number has a leading zero.
        return f"{folder.prefix}0{next(folder.numbers):012}", lambda name: Lease(folder, name)

    def give_up_prefix(self, prefix: str) -> None:
        """Has the arrays under a prefix dropped, since the reply that would have named them is lost."""
        self._folder.doubtful.append(f"{prefix}*")

    def start_maintenance(self) -> None:
        """Starts the thread that renews and drops leases. Called once an array may have been stored."""
        with self._lock:
            if not self._is_maintained:
                self._is_maintained = True
                args = weakref.ref(self), self._transport, self._folder
                threading.Thread(target=_maintain, args=args, name="arrayd", daemon=True).start()

    def drop_unused(self) -> None:
        """Drops the arrays that are no longer needed."""
        folder = self._folder
        for names in (folder.free, folder.doubtful):
            with contextlib.suppress(IndexError):
                while name := names.popleft():
                    path = f"/v1/arrays?prefix={name[:-1]}" if name.endswith("*") else f"/v1/arrays/{name}"
                    try:
                        self._transport.json("DELETE", path, **_MAINTENANCE_OPTIONS)
                    except Error as failure:
                        if failure.code in ("unavailable", "deadline_exceeded"):
                            folder.doubtful.append(name)
                            return

    def renew(self) -> None:
        with self._lock:
            folders = [folder for folder in self._folders if folder.is_used]
        for folder in folders:
            self._transport.json("PATCH", f"/v1/arrays?prefix={folder.prefix}", **_MAINTENANCE_OPTIONS)

    def drop_all(self) -> None:
        if self._is_maintained:
            _drop(self._transport, self._folder)

    def _open_folder(self) -> None:
        self._folder = _Folder()
        self._folders.add(self._folder)

    def share(self) -> None:
        """Called before a fork. Both processes may need the arrays so far, so neither drops them."""
        self._folder.is_shared = True

    def resume(self, is_child: bool) -> None:
        was_maintained = self._is_maintained
        if is_child:
            self._lock, self._is_maintained = threading.Lock(), False
        with self._lock:
            free = [] if is_child else [*self._folder.free, *self._folder.doubtful]
            self._folder.free.clear()
            self._open_folder()
            self._folder.doubtful.extend(free)
        if is_child and was_maintained:
            self.start_maintenance()


def _drop(transport: Transport, folder: _Folder) -> None:
    if folder.is_used and not folder.is_shared:
        with contextlib.suppress(Error):
            transport.json("DELETE", f"/v1/arrays?prefix={folder.prefix}", **_MAINTENANCE_OPTIONS)


def _maintain(reference: weakref.ref[Leases], transport: Transport, folder: _Folder) -> None:
    """Renews leases and drops unused arrays, until nothing else refers to the leases."""
    renewed = time.monotonic()
    while leases := reference():
        leases.drop_unused()
        if time.monotonic() - renewed >= leases.ttl / 4:
            with contextlib.suppress(Error):
                leases.renew()
                renewed = time.monotonic()
        pause, folder = min(_DROP_SECONDS, leases.ttl / 8), leases._folder
        del leases
        time.sleep(pause)
    _drop(transport, folder)


_ALL = weakref.WeakSet[Leases]()


def _for_all(method: Callable[..., None], *args: object) -> Callable[[], None]:
    def hook() -> None:
        for leases in list(_ALL):
            method(leases, *args)

    return hook


atexit.register(_for_all(Leases.drop_all))
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_for_all(Leases.share),
        after_in_parent=_for_all(Leases.resume, False),
        after_in_child=_for_all(Leases.resume, True),
    )
