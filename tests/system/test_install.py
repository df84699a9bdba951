"""Installed copies, and what comes with them."""

import configparser
import json
import os
import re
import socket
import subprocess

import pytest

from hardware.prerequisites import installed
from support.cuda import DRIVER as CUDA_DRIVER
from support.harness import BUILD, PATIENCE, SOURCE, eventually, joined, read_line

OLD_CLIENT = """
    #include <CL/cl.h>
    #include <gnu/libc-version.h>
    int main() {
      cl_context context = clCreateContextFromType(0, CL_DEVICE_TYPE_ALL, 0, 0, 0);
      cl_device_id device; int value = 42, found = 0;
      clGetContextInfo(context, CL_CONTEXT_DEVICES, sizeof device, &device, 0);
      cl_command_queue queue = clCreateCommandQueue(context, device, 0, 0);
      cl_mem buffer = clCreateBuffer(context, 0, 4, 0, 0);
      clEnqueueFillBuffer(queue, buffer, &value, 4, 0, 4, 0, 0, 0);
      clEnqueueReadBuffer(queue, buffer, 1, 0, 4, &found, 0, 0, 0);
      printf("%s %d\\n", gnu_get_libc_version(), found);
    }"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    made = tmp_path_factory.mktemp("installed") / "a prefix"
    subprocess.run(["cmake", "--install", BUILD, "--prefix", made], check=True, stdout=subprocess.DEVNULL)
    return made


def run_the_quick_starts_job(shell, root):
    """Where a mount namespace can be had, the checkout and the build tree are gone meanwhile."""
    for source, name in [(BUILD / "tests/vector-add", "vector-add"), (SOURCE / "scripts/quickstart-job", "job")]:
        shell.output("cp", source, name)
    hidden = ("unshare", "--map-root-user", "--mount", "sh", "-c",
              'mount -t tmpfs none "$0" && mount -t tmpfs none "$1" && shift && "$@"', BUILD, SOURCE)
    if shell.run(*hidden, "true").returncode != 0:
        hidden = ()
    output = shell.output(*hidden, root / "bin/calrun", "./job", root / "bin/calrun", "./vector-add",
                          env={"PATH": os.defpath})
    assert "4 processes got right results from one shared context" in output
    assert str(root / "lib/calrun") in shell.output(*joined("printenv", "LD_LIBRARY_PATH",
                                                            script=root / "bin/cal_setvars.sh"))
    for file in (root / "lib/calrun").rglob("*") if (root / "pyvenv.cfg").exists() else root.rglob("*"):
        assert not file.is_file() or str(BUILD).encode() not in file.read_bytes(), file


def test_an_installed_copy_runs_the_job(shell, prefix):
    run_the_quick_starts_job(shell, prefix)
    assert (prefix / "include/calrun.h").exists()


def test_the_tarball_runs_the_job_wherever_it_is_unpacked(shell):
    shell.output("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", "TGZ", "-B", "made")
    [tarball] = (shell.directory / "made").glob("*.tar.gz")
    (root := shell.directory / "unpacked").mkdir()
    shell.output("tar", "-xf", tarball, "-C", root, "--strip-components=1")
    run_the_quick_starts_job(shell, root)
    assert '"%h/.local/bin/calrun"' in (root / "share/systemd/user/calrun.service").read_text()


def test_the_debian_package_has_the_scripts_where_cals_users_source_them(shell):
    shell.output("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", "DEB", "-B", "made")
    shell.output("dpkg-deb", "-x", *(shell.directory / "made").glob("*.deb"), root := shell.directory / "root")
    for name in "cal_setvars.sh", "cal_setvars_ocl.sh":
        script = root / "opt/compute-aggregation-layer" / name
        assert str(root / "usr/lib/calrun") in shell.output(*joined("printenv", "LD_PRELOAD", script=script))


def package(pattern):
    made = list(BUILD.glob(f"packages/{pattern}"))
    if not made and not os.environ.get("CI"):
        pytest.skip("scripts/package has not been run")
    [only] = made
    return only


def test_the_wheel_runs_the_job_in_a_virtual_environment(shell):
    wheel = package("*.whl")
    shell.output("/usr/bin/python3", "-m", "venv", root := shell.directory / "venv")
    shell.output(root / "bin/pip", "install", "--no-index", wheel)
    run_the_quick_starts_job(shell, root)
    ask = ("import ctypes; driver = ctypes.CDLL('libcuda.so'); driver.cuInit(0);"
           "driver.cuDeviceGetCount(ctypes.byref(count := ctypes.c_int())); print(count.value)")
    if CUDA_DRIVER.exists():
        for preloaded in (), ("env", "-u", "LD_PRELOAD"):
            command = root / "bin/calrun", *preloaded, root / "bin/python", "-c", ask
            assert shell.output(*command, env={"CAL_CUDA_DRIVER": CUDA_DRIVER}) == "2\n"


def old_system():
    return installed("glibc-2.28") / "x86_64-conda-linux-gnu/sysroot"


def old_program(shell, source, *flags):
    root = old_system()
    return shell.compiled("old", source, f"--sysroot={root}", f"-B{root}/usr/lib64", f"-L{root}/lib64", "-ldl",
                          f"-L{root}/usr/lib64", "-idirafter/usr/include", *flags,
                          f"-Wl,--dynamic-linker={root}/lib64/ld-2.28.so,-rpath,{root}/lib64,--disable-new-dtags")


def test_any_builds_fronts_leave_a_program_on_an_old_c_library_alone(shell):
    program = old_program(shell, '#include <dlfcn.h>\nint main() { return !dlopen("libm.so.6", RTLD_NOW); }')
    shell.output("calrun", program, env={"LD_BIND_NOW": 1})


def test_the_tarball_computes_on_glibc_2_28(shell):
    (root := shell.directory / "unpacked").mkdir()
    shell.output("tar", "-xf", package("*.tar.gz"), "-C", root, "--strip-components=1")
    libraries = old_system() / "lib64"
    for program in root / "bin/calrun", *root.glob("lib/calrun/calrun-[swp]*"):
        shell.output("patchelf", "--set-interpreter", libraries / "ld-2.28.so", program)
        shell.output("patchelf", "--force-rpath", "--set-rpath", libraries, program)
    # conda-forge's loader and PoCL need no newer C library.
    loader = installed("pocl7") / "lib/libOpenCL.so.1"
    client = old_program(shell, OLD_CLIENT, loader, f"-Wl,-rpath,{loader.parent}")
    output = shell.output(root / "bin/calrun", "sh", "-c", '"$0" && "$1" --status --json', client, root / "bin/calrun",
                          env={"OCL_ICD_VENDORS": None})
    assert output.startswith("2.28 42\n") and json.loads(output[8:])["workers"][0]["contexts_created"] == 1


@pytest.mark.parametrize("env, flags", [
    ({}, {'-DCALRUN_DEDICATED_STREAMS=\\"1\\"', "-DNDEBUG"}),
    ({"CAL_COMPILE_ASYNC": "OFF", "CAL_COMPILE_BUILD_TYPE": "Debug"},
     {'-DCALRUN_DEDICATED_STREAMS=\\"0\\"', "-D_GLIBCXX_ASSERTIONS"})], ids=["unset", "set"])
def test_build_variables_are_taken_from_the_environment(shell, env, flags):
    shell.output("cmake", "-S", SOURCE, "-B", "tree", env=env | {"DISABLE_ULT": 1})
    commands = json.loads((shell.directory / "tree/compile_commands.json").read_text())
    assert any(flags <= set(each["command"].split()) for each in commands)
    assert not any("/tree/tests" in each["directory"] for each in commands)


def test_the_units_pass_systemds_check_and_name_the_socket_that_clients_use(shell, prefix):
    units = sorted((prefix / "share/systemd/user").iterdir())
    result = shell.run("systemd-analyze", "--user", "--man=no", "verify", *units)
    assert (len(units), result.returncode, result.stderr) == (2, 0, "")
    (unit := configparser.RawConfigParser()).read(units[1])
    path = unit["Socket"]["ListenSequentialPacket"]
    for specifier, value in {"%t": shell.runtime, "%U": os.getuid(), "%H": socket.gethostname()}.items():
        path = path.replace(specifier, str(value))
    assert f"no service runs at {path}\n" in shell.run("calrun", "--status").stderr


def test_socket_activation_serves_the_first_client_and_ends_when_idle_leaving_the_socket(shell, prefix,
                                                                                         tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "socket"
    service = shell.start("systemd-socket-activate", "--seqpacket", "-l", path, "-E", "CALRUN_TEST_MARK", "-E",
                          "OCL_ICD_VENDORS", "-E", "PATH",
                          prefix / "bin/calrun", "-p", "--idle-timeout", "1", stderr=subprocess.DEVNULL)
    eventually(path.exists)
    client = shell.start(*joined("vector-add", shell.stop_file), env={"CAL_LISTENER_SOCKET_PATH": path})
    assert "right result" in read_line(client)
    with pytest.raises(subprocess.TimeoutExpired):
        service.wait(1.5)
    assert shell.status(path)["pid"] == service.pid
    shell.stop_file.touch()
    assert (client.wait(PATIENCE), service.wait(PATIENCE), path.exists()) == (0, 0, True)


def test_an_idle_service_stays_for_a_command_that_has_yet_to_use_it(shell):
    env = {"CAL_LISTENER_SOCKET_PATH": shell.runtime / "socket"}
    service = shell.start("calrun", "-p", "--idle-timeout", "2", env=env)
    eventually(shell.files)
    assert "right result" in shell.output("calrun", "sh", "-c", "sleep 2.5; vector-add", env=env)
    assert service.wait(PATIENCE) == 0
    shell.await_nothing_left()


def test_jobs_and_hosts_that_share_a_directory_get_a_service_each(shell):
    def socket_of(env, *before):
        return shell.output(*before, "calrun", "-s", "printenv", "CAL_LISTENER_SOCKET_PATH", env=env)

    steps = [{"SLURM_JOB_ID": job, "SLURM_STEP_ID": step} for job, step in [(1, 0), (1, 1), (2, 0)]]
    assert len({socket_of(step | {"SLURM_PROCID": rank}) for step in steps for rank in range(2)}) == 3
    renamed = "unshare", "--map-root-user", "--uts", "sh", "-c", 'hostname "$0" && "$@"'
    if shell.run(*renamed, "node", "true").returncode != 0:
        pytest.skip("no host name can be set here")
    long_name = "n" * 55
    assert len({socket_of(steps[0], *renamed, host) for host in ("a", "b", long_name + "1", long_name + "2")}) == 4


def flags_of(shell):
    return set(re.findall(r"^  (?:-\w,)?(--[a-z-]+)", shell.output("calrun", "--help"), re.MULTILINE))


def test_the_man_page_renders_cleanly_and_has_every_flag(shell, prefix):
    page = shell.run("groff", "-man", "-ww", "-Tascii", "-P-cbou", prefix / "share/man/man1/calrun.1")
    assert page.stderr == ""
    assert set(re.findall(r"--[a-z][a-z-]+", page.stdout)) - {"--user", "--now"} == flags_of(shell)


def test_bash_completes_flags_values_and_the_command(shell, prefix):
    def completed(*words):
        script = '. "$0"; COMP_WORDS=(calrun "$@"); COMP_CWORD=$#; _calrun calrun; echo "${COMPREPLY[*]}"'
        return set(shell.output("bash", "-c", script, prefix / "share/bash-completion/completions/calrun",
                                *words).split())

    assert completed("--") == completed("--group", "a", "-") == flags_of(shell)
    assert completed("--priority", "") == completed("--priority", "=") == {"low", "normal", "high"}
    assert completed("-s", "--use-gpu", "=", "w") == {"wait"}
    assert completed("--device", "auto", "vector-a") == completed("--", "vector-a") == {"vector-add"}
    assert completed("--options", "run") == completed("cat", "run") == {"runtime"}
