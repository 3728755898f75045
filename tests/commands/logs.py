"""Logs in the formats that people paste, written for these tests."""

PACKAGES = "/home/ada/venv/lib/python3.8/site-packages"

ABORT = f"""\
*** Error in `python': free(): invalid pointer: 0x00007f0000001000 ***
======= Backtrace: =========
/lib/x86_64-linux-gnu/libc.so.6(+0x70000)[0x7f0000070000]
/lib/x86_64-linux-gnu/libc.so.6(cfree+0x40)[0x7f0000080000]
{PACKAGES}/tensors/libshared.so(_ZNSt6locale5_Impl16_M_install_facetEPKNS_2idEPKNS_5facetE+0x10)[0x7f1000000010]
{PACKAGES}/tensors/libshared.so(_ZNSt8ios_base4InitC1Ev+0x20)[0x7f1000000020]
{PACKAGES}/tensors/libsparse.so.8(+0x3000)[0x7f2000003000]
======= Memory map: ========
7f3000000000-7f3000100000 r-xp 00000000 08:01 11                         {PACKAGES}/physics/_core.so
"""

ENGINE = """\
*** Fatal Error ***
Address not mapped to object (signal 11)
Command line: /opt/arcade/engine -width 160

Thread 2 (Thread 0x7f01 (LWP 12)):
#0  0x00007f0000000001 in sem_wait () from /lib64/libpthread.so.0
#1  0x00007f0000000002 in TimerThread (data=0x1) at timer.c:20
        pending = <optimized out>

Thread 1 (Thread 0x7f02 (LWP 11)):
#0  0x00007f0000000003 in waitpid () from /lib64/libpthread.so.0
#1  <signal handler called>
#2  0x0000000000400001 in ?? ()
#3  0x0000000000400002 in Heap::Sweep(int) ()
#4  0x0000000000400003 in main ()
"""

WRAPPED = f"""\
(pid=7) starting
Traceback (most recent call last):
  File "{PACKAGES}/ray/worker.py", line 10, in get
    raise value.as_instanceof_cause()
ray.exceptions.RayTaskError(TypeError): ray::Worker.sample() (pid=7, ip=192.0.2.7)
  File "{PACKAGES}/ray/sampler.py", line 20, in sample
    return self.policy(batch)
  File "{PACKAGES}/tensors/linear.py", line 30, in forward
    return add(bias, batch)
TypeError: wanted float32, got int64
== Status ==
Traceback (most recent call last):
  File "train.py", line 3, in <module>
    tune.run()
ray.tune.error.TuneError: ('Trials did not complete', [A])
"""

TEARDOWN = r"""Done training.
Exception ignored in: <function Viewer.__del__ at 0x0000020000000000>
Traceback (most recent call last):
  File "C:\Users\ada\env\lib\site-packages\sim\viewer.py", line 9, in __del__
    self.close()
  File "C:\Users\ada\env\lib\site-packages\panes\window.py", line 8, in close
    windows.remove(self)
KeyError: <weakref at 0x0000020000000001>
"""

VERSION = f"""\
ImportError: /usr/lib/libstdc++.so.6: version `GLIBCXX_3.4.29' not found \
(required by {PACKAGES}/solver/_core.so)
"""

# Each with its mechanism, and words that its cause must hold.
SAMPLES = {
    "abort": (ABORT, "cxx-runtime-clash", "initialiser of tensors's libsparse.so.8"),
    "engine": (ENGINE, "child-crash", "SIGSEGV in its own code, under `Heap::Sweep`"),
    "wrapped": (WRAPPED, "python-error", "wanted float32, got int64"),
    "teardown": (TEARDOWN, "teardown", "closing something twice often gives"),
    "version": (VERSION, "shadowed-library", "GLIBCXX_3.4.29"),
    "missing": (
        "OSError: libGL.so.1: cannot open shared object file: No such file\n",
        "missing-library",
        "libGL.so.1",
    ),
    "musl": (
        "ImportError: Error relocating /a/b.so: codec_open: symbol not found\n",
        "abi-mismatch",
        "codec_open",
    ),
    "bare": ("$ python train.py\nSegmentation fault (core dumped)\n", "unknown", "unknown"),
}
