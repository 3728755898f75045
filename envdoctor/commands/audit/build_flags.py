"""What a compiler or linker option has left in a library that affects the whole process."""

import re
from collections.abc import Iterator, Sequence

from envdoctor.commands.audit.flaw import Flaw, build_flag, listed_files
from envdoctor.commands.audit.package import Package
from envdoctor.elf.names import short_name
from envdoctor.elf.reader import read_initializers
from envdoctor.english import listed
from envdoctor.knowledge.packages import known_victims
from envdoctor.mechanisms import executable_stack, process_state, static_tls
from envdoctor.model.hypothesis import Advice

FEWEST_TLS_BYTES = 64  # less than this is a pointer or two, and would not tip the balance
_COMPILERS = ("CFLAGS", "CXXFLAGS")
# The function set_fast_math of GCC's crtfastmath.o, which clang links too.
_SETS_FAST_MATH = {
    # stmxcsr, an `or` with the flush-to-zero and denormals-are-zero bits, and ldmxcsr
    "X86_64": re.compile(rb"(?s).{0,12}\x0f\xae.{1,14}\x40\x80(\x00\x00)?.{0,8}\x0f\xae"),
    # mov of the flush-to-zero bit into a register, and msr fpcr
    "AARCH64": re.compile(rb"(?s)(.{4}){0,2}.\x20\xa0[\x52\xd2].\x44\x1b\xd5"),
}


def check_build_flags(package: Package) -> Iterator[Flaw]:
    libraries = package.libraries
    if files := [file for file in libraries if _sets_fast_math(file, package)]:
        yield _fast_math(files, package)
    sizes = {file: library.tls_size for file, library in libraries.items() if library.static_tls}
    if sum(sizes.values()) >= FEWEST_TLS_BYTES:
        yield _static_tls(sorted(filter(sizes.get, sizes), key=lambda file: -sizes[file]), package)
    if files := [file for file, library in libraries.items() if library.executable_stack]:
        yield _executable_stack(files, package)


def _sets_fast_math(file: str, package: Package) -> bool:
    if not (pattern := _SETS_FAST_MATH.get(package.libraries[file].machine)):
        return False
    return any(map(pattern.match, read_initializers(package.distribution.path(file))))


def _fast_math(files: Sequence[str], package: Package) -> Flaw:
    victims = (*known_victims("fast-math"), "all other floating-point code")
    return Flaw(
        mechanism=process_state.MECHANISM,
        variant="fast-math",
        title=f"{package.name} changes the floating-point mode of the process",
        cause=f"Loading {listed_files(files)} turns on flush-to-zero, through the start-up code "
        "`set_fast_math` that -ffast-math and -Ofast link in. From then on subnormal numbers count "
        "as zero, in that thread and in those that it starts, and results change silently. Likely "
        f"victims: {listed(victims)}.",
        files=tuple(files),
        symbols=("set_fast_math",),
        victims=victims,
        advice=(
            Advice(
                "Use -O3 in place of -Ofast, and keep -ffast-math and -funsafe-math-optimizations "
                "out of the link command. GCC 13 and later leave this code out of libraries"
            ),
        ),
    )


def _static_tls(files: Sequence[str], package: Package) -> Flaw:
    sizes = [package.libraries[file].tls_size for file in files]
    takers = [f"{short_name(file)} takes {size:,}" for file, size in zip(files, sizes, strict=True)]
    victims = (*known_victims("static-tls"), "whichever else needs some later")
    return Flaw(
        mechanism=static_tls.MECHANISM,
        is_error=sizes[0] > static_tls.RESERVE_BYTES,
        title=f"{package.name} takes {sum(sizes):,} bytes of static TLS",
        cause=f"The loader sets aside about {static_tls.RESERVE_BYTES:,} bytes for the "
        "thread-local data of all the libraries that are loaded after start-up, and "
        f'{listed(takers)}. Once that is used up, an import fails with "cannot allocate memory in '
        f'static TLS block". Likely victims: {listed(victims)}.',
        files=tuple(files),
        victims=victims,
        advice=(
            Advice(
                f'Compile {listed_files(files)} with no `tls_model("initial-exec")` in its source, '
                "and with the usual model",
                tuple(
                    build_flag(variable, "-ftls-model=global-dynamic") for variable in _COMPILERS
                ),
            ),
        ),
    )


def _executable_stack(files: Sequence[str], package: Package) -> Flaw:
    return Flaw(
        mechanism=executable_stack.MECHANISM,
        title=f"{package.name} asks for an executable stack",
        cause=f"The request stands in {listed_files(files)}, and nearly always comes from an "
        "assembly file with no .note.GNU-stack section. glibc refuses to load such a library from "
        "2.41, and older ones make every stack of the process executable. Likely victims: "
        f"{package.name} itself, on a recent Linux.",
        files=tuple(files),
        victims=(package.name,),
        advice=(
            Advice(
                f"Link {listed_files(files)} without it",
                (build_flag("LDFLAGS", "-Wl,-z,noexecstack"),),
            ),
        ),
    )
