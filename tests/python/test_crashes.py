"""`kill -9` and power cuts during appends, region writes, compaction and publishing lose and tear nothing.

`CRASH_ROUNDS=1000` sets the number of rounds, and `pytest -s` shows what they went through.
"""

import os
import random
import subprocess
import sys

import pytest

from harness import Server
from harness.crashes import Loss, drill
from harness.power import Disk
from harness.waiting import eventually

ROUNDS = int(os.environ.get("CRASH_ROUNDS", 40))


def assert_thorough(tally):
    print(tally)
    assert min(tally.acknowledged.values()) >= ROUNDS // 5
    assert tally.compactions_kept + tally.compactions_undone >= ROUNDS // 5
    assert tally.compactions_kept > 0
    # Whether a kill comes before a compaction's commit is chance, but in many rounds some must.
    assert ROUNDS < 400 or tally.compactions_undone > 0


def test_kill_9(tmp_path, seed):
    assert_thorough(drill(tmp_path, ROUNDS, seed))
    assert not (tmp_path / "set-aside").exists()
    # The last server too was killed, perhaps in a compaction, whose marks the next one must clear.
    with Server("--data-dir", str(tmp_path)):
        eventually(lambda: not list(tmp_path.glob("pending-*")))


def test_power_cuts_that_drop_every_write_that_was_not_synced(tmp_path, seed):
    disk = Disk(tmp_path)
    assert_thorough(drill(disk.root, ROUNDS, seed, disk.env, disk.cut))


def test_power_cuts_that_keep_some_of_those_writes(tmp_path, seed):
    disk, luck = Disk(tmp_path), random.Random(seed)

    def cut_or_not():
        # After a plain kill, the next server reads what was never synced, and may build on that.
        if luck.random() < 0.7:
            disk.cut(luck)

    assert_thorough(drill(disk.root, ROUNDS, seed, disk.env, cut_or_not))


@pytest.mark.parametrize("ignored", ["*/logs/*", "*/logs", "*/arrays/*", "*/arrays", "*/catalogue.redb"])
def test_the_power_cuts_show_a_sync_that_is_missing(tmp_path, seed, ignored):
    disk = Disk(tmp_path, ignored)
    with pytest.raises(Loss):
        drill(disk.root, 40, seed, disk.env, disk.cut)


def test_a_cut_leaves_just_what_was_synced(tmp_path):
    script = """if True:
        import os
        def write(name, text, is_synced):
            with open(name, "a") as file:
                print(text, end="", file=file, flush=True)
                is_synced and os.fdatasync(file)
        write("grown", "synced", True); write("empty", "lost", False); write("removed", "back", True)
        os.fsync(os.open(".", os.O_RDONLY))
        write("grown", "lost", False); write("nameless", "lost", True); os.remove("removed")
    """
    disk = Disk(tmp_path)
    subprocess.run([sys.executable, "-c", script], cwd=disk.root, env=os.environ | disk.env, check=True)
    disk.cut()
    found = {path.name: path.read_text() for path in disk.root.iterdir()}
    assert found == {"grown": "synced", "empty": "", "removed": "back"}
