import subprocess
import sys

# Once glibc has seen a block of this size freed, it takes the next from the thread's heap.
PROGRAM = """
import threading
from common.process import release_freed_memory, resident_bytes, share_one_heap

share_one_heap()
before = resident_bytes("VmRSS")
thread = threading.Thread(target=lambda: [len(b"x" * size) for size in [20 << 20] * 2])
thread.start()
thread.join()
release_freed_memory()
print(resident_bytes("VmRSS") - before)
"""


def test_what_another_thread_has_freed_goes_back_to_the_system():
    assert int(subprocess.check_output([sys.executable, "-c", PROGRAM])) < 5 << 20
