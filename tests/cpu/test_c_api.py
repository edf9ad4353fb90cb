"""kernscope.h and kernscope.hpp, compiled with warnings as errors."""

import json

from harness import BUNDLE, ROOT, build, execute

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def test_c(standin, tmp_path):
    folders = [BUNDLE, *standin()]
    flags = ["-std=c99", *STRICT, f"-I{ROOT}/crates/c/include", *(f"-L{path}" for path in folders)]
    source = ROOT / "tests/programs/c_api.c"
    program = build(tmp_path / "c", "cc", *flags, source, "-lkernscope_c", "-l:libcuda.so.1")
    env = {"LD_LIBRARY_PATH": ":".join(map(str, folders)), "STANDIN_CHANGES": tmp_path / "changes"}
    done = execute(program, tmp_path / "saved.json", env=env)
    assert done.returncode == 0, done.stderr
    saved = json.loads((tmp_path / "saved.json").read_text())["kernscope"]["cases"]
    assert [(case["benchmark"], case["device"]) for case in saved] == [("a", 1), ("b", 1)]


def test_cpp_through_cmake(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.18)
        project(test CXX)
        add_subdirectory("{ROOT}/crates/c" kernscope)
        add_executable(program "{ROOT}/tests/programs/cpp_api.cpp")
        target_compile_options(program PRIVATE -std=c++17 {" ".join(STRICT)})
        target_link_libraries(program kernscope::kernscope)
    """)
    for step in ([".", f"-DKERNSCOPE_LIBRARY={BUNDLE}/libkernscope_c.so"], ["--build", "."]):
        done = execute("cmake", *step, cwd=tmp_path)
        assert done.returncode == 0, done.stdout + done.stderr
    done = execute(tmp_path / "program", tmp_path / "saved.md")
    assert done.returncode == 7, done.stderr
    assert (tmp_path / "saved.md").read_text().startswith("## nap on the host, host-duration\n")
