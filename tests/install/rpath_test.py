"""cmake/Relocatable.cmake, on a program whose library opens another by name, as NVRTC does."""

import subprocess
import tempfile
import unittest
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROJECT = {
    "CMakeLists.txt": f"""
        cmake_minimum_required(VERSION 3.25)
        project(Probe C)
        include("{ROOT}/cmake/Relocatable.cmake")
        add_library(builtins MODULE builtins.c)
        add_library(opener SHARED opener.c)
        set_target_properties(opener PROPERTIES INSTALL_RPATH "")
        add_executable(program program.c)
        target_link_libraries(program opener)
        install(TARGETS program builtins opener LIBRARY DESTINATION lib)
    """,
    "builtins.c": "int builtin;",
    "opener.c": '#include <dlfcn.h>\nint Fails() { return !dlopen("libbuiltins.so", RTLD_NOW); }',
    "program.c": "int Fails(); int main() { return Fails(); }",
}


class Rpath(unittest.TestCase):
    def test_a_packagers_path_serves_what_libraries_open(self):
        scratch = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for name, text in PROJECT.items():
            (scratch / name).write_text(text)
        for command in (
            ["cmake", "-G", "Ninja", "-B", "build", f"-DCMAKE_INSTALL_RPATH={scratch}/tree/lib"],
            ["cmake", "--build", "build"],
            ["cmake", "--install", "build", "--prefix", "tree"],
            ["tree/bin/program"],
        ):
            done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
            self.assertEqual(done.returncode, 0, f"{command}: {done.stdout}{done.stderr}")


if __name__ == "__main__":
    unittest.main()
