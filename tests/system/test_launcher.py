"""calrun is as transparent as env, which is the oracle here."""

import os
import pty
import re
import select
import shutil
import signal
import subprocess

import pytest

from support.harness import BUILD, FRONT_EXTRAS, PATIENCE, SOURCE, read_line

SHOW_PROCESS = """
import os, signal
print(sorted(os.listdir("/proc/self/fd")), os.getppid(), os.getpgrp(), os.getsid(0), os.umask(0), os.getcwd())
print([line for line in open("/proc/self/status") if line.startswith(("SigBlk", "SigIgn", "SigPnd"))])
try:
    print(os.waitpid(-1, os.WNOHANG))
except ChildProcessError:
    print("no children")
"""


def outcome(result):
    return result.returncode, result.stdout, result.stderr


@pytest.mark.parametrize("command", [
    ["printf", "<%s>", "", "two words", "-h", "--version", "--", "[a,b]", "*", "\udcff"],
    ["cat"],
    ["sh", "-c", "echo out; echo err >&2; exit 7"],
    ["sh", "-c", "kill -SEGV $$"],
    ["sh", "-c", "kill -TERM $$"],
    ["--", "true"],
    ["/usr/bin/python3", "-c", SHOW_PROCESS],
])
def test_a_command_behaves_as_under_env(shell, command):
    def odd_signals():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1, signal.SIGCHLD])

    options = {"input": "some input\n", "errors": "surrogateescape", "preexec_fn": odd_signals}
    assert outcome(shell.run("calrun", *command, **options)) == outcome(shell.run("env", *command, **options))
    shell.await_nothing_left()


@pytest.mark.parametrize(("name", "status"), [("no-such-program", 127), ("", 127), ("./plain", 126), ("/", 126)])
def test_a_command_that_cannot_run_has_the_status_that_env_gives(shell, name, status):
    (shell.directory / "plain").touch()
    result = shell.run("calrun", name)
    assert result.returncode == shell.run("env", name).returncode == status
    assert result.stdout == ""
    assert re.fullmatch(f"calrun: critical: cannot run '{name}': .*\n", result.stderr)
    shell.await_nothing_left()


def test_the_command_keeps_the_process_id(shell):
    job = shell.start("calrun", "sh", "-c", "echo $$")
    assert int(read_line(job)) == job.pid


def test_an_opencl_program_that_goes_well_has_nothing_added_to_its_output(shell):
    result = shell.run("calrun", "vector-add")
    assert (result.returncode, result.stdout.count("\n"), result.stderr) == (0, 1, "")


def test_closed_standard_streams_stay_closed_and_harm_nothing(shell):
    assert shell.run("sh", "-c", "calrun sh -c '! test -e /proc/self/fd/0 && vector-add' <&- >&- 2>&-").returncode == 0


def test_job_control_and_ctrl_c_reach_the_command_and_not_the_service(shell):
    (shell.directory / "job").write_text(
        "trap 'vector-add; exit 3' INT; test -t 0 && vector-add; while :; do echo tick; sleep 0.1; done")
    terminal, inner = pty.openpty()
    shell.start("setsid", "--ctty", "bash", "--norc", "-i", stdin=inner, stdout=inner, stderr=inner)

    def type_and_expect(keys, pattern):
        os.write(terminal, keys)
        seen = b""
        while not re.search(pattern, seen, re.DOTALL):
            assert select.select([terminal], [], [], PATIENCE)[0], seen
            seen += os.read(terminal, 4096)

    type_and_expect(b"calrun bash job\n", b"right result.*tick")
    type_and_expect(b"\x1a", b"Stopped")
    type_and_expect(b"fg; echo status=$?\n", b"calrun bash job.*tick")
    type_and_expect(b"\x03", b"right result.*status=3")


@pytest.mark.parametrize(("arguments", "cause"), [
    (["--nonsense"], "--nonsense"),
    (["-s"], "a command is missing"),
    (["-p", "true"], "do not go together"),
    (["-u", "vulkan"], "vulkan"),
    (["-q"], "no service runs"),
    (["--status"], "no service runs"),
])
def test_a_mistake_gets_one_line_that_names_it(shell, arguments, cause):
    result = shell.run("calrun", *arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (125, "", 1)
    assert cause in result.stderr


def test_help_and_version(shell):
    assert re.fullmatch(r"calrun \d+\.\d+\.\d+ .*\n", shell.output("calrun", "-v"))
    help_text = shell.output("calrun", "-h", env={"CAL_ASYNC_CALLS": "bad"})
    assert all(word in help_text for word in ("--persistent", "--shared", "--quit", "--unimplemented"))
    assert len(help_text.splitlines()) < 48 and not re.search("Needs:|TEXT|.{101}", help_text)
    assert "CAL_GROUP" in shell.output("calrun", "--help-all")


def test_a_flags_name_in_place_of_a_command_gets_a_hint(shell):
    result = shell.run("calrun", "status")
    assert result.returncode == 127 and "did you mean calrun --status?" in result.stderr


@pytest.mark.parametrize("words", [("--memory-limit", "512Mi"), ("--use-gpu", "False"), ("--device", "0, 2")])
def test_what_people_type_is_taken(shell, words):
    assert shell.output("calrun", *words, "echo", "ran") == "ran\n"


def test_an_idle_timeout_may_have_a_unit(shell):
    assert shell.output("calrun", "-p", "--idle-timeout", "0m500ms") == ""


def test_the_refused_entry_points_are_those_of_the_coverage_list(shell):
    coverage = [line.split("\t") for line in (BUILD / "generated/opencl/coverage.tsv").read_text().splitlines()]
    listed = shell.output("calrun", "-u", "ocl").splitlines()
    assert listed == [name for name, fate, reason in coverage if fate == "refused" and reason]
    assert "clCreateFromGLBuffer" in listed and "clFinish" not in listed


@pytest.mark.parametrize("table", ["settings", "options"])
def test_the_reference_page_has_the_programs_own_tables(shell, table):
    assert shell.output("calrun", f"--print-{table}-reference") in (SOURCE / "docs/settings.md").read_text()


def test_a_bad_setting_stops_the_command_and_an_unknown_one_warns(shell):
    bad = shell.run("calrun", "echo", "ran", env={"CAL_ASYNC_CALLS": "perhaps"})
    assert (bad.returncode, bad.stdout) == (125, "")
    assert "CAL_ASYNC_CALLS='perhaps'" in bad.stderr
    unknown = shell.run("calrun", "vector-add", env={"CAL_ASYNC_CALS": 0, "CAL_TEST_ANYTHING": 1})
    assert unknown.returncode == 0
    assert re.fullmatch("calrun: warning: CAL_ASYNC_CALS .* CAL_ASYNC_CALLS\n", unknown.stderr)


def test_log_lines_follow_their_settings(shell):
    def log(**env):
        return shell.run("calrun", "vector-add", env={"CAL_OVERRIDE_MALLOC": 1} | env).stderr

    assert log() == ""
    assert log(CAL_MAX_VERBOSITY="silent", CAL_UNKNOWN=1) == ""
    assert "calrun: info: CAL_OVERRIDE_MALLOC is set. No effect" in log(CAL_MAX_VERBOSITY="info")
    assert "Launch takes a round trip" in log(CAL_MAX_VERBOSITY="performance")
    full = log(CAL_MAX_VERBOSITY="info", CAL_APPEND_PID=1, CAL_APPEND_TIMESTAMP=1, CAL_USE_LOGGER_NAME=1)
    assert re.search(r"^\[\d{4}-\d\d-\d\d [\d:.]+\] calrun\[\d+\] worker: info: created a real context", full, re.M)


def test_opencl_can_be_left_alone_also_within_another_calrun(shell):
    output = shell.output("calrun", "env", "CAL_ENABLE_OCL_IN_CALRUN=0", "calrun", "vector-add")
    assert output.endswith("driver in this process: yes\n")


def test_the_platform_can_say_that_it_is_aggregated(shell):
    listing = shell.output("calrun", "clinfo", "-l", env={"CAL_USE_CUSTOM_OCL_PLATFORM_NAME": 1})
    assert "(aggregated by calrun)" in listing


@pytest.fixture
def moved(shell):
    """The programs in a directory with an awkward name, away from the build."""
    directory = shell.directory / "it's $moved here"
    for part in ("bin", "lib/calrun"):
        shutil.copytree(BUILD / part, directory / part)
    return directory


def test_a_moved_copy_works_beside_another_preloaded_library(shell, moved):
    show = 'vector-add && grep -o "/.*lib[cm][a.].*" /proc/$$/maps'
    result = shell.run(moved / "bin/calrun", "sh", "-c", show, env={"LD_PRELOAD": "libm.so.6"})
    assert result.stderr == ""
    assert "driver in this process: no" in result.stdout
    assert f"{moved}/lib/calrun/libcalrun_opencl.so" in result.stdout and "libm.so.6" in result.stdout


@pytest.mark.parametrize("name", ["cal_setvars.sh", "cal_setvars_ocl.sh"])
@pytest.mark.parametrize("program", ["bash", "dash", "zsh"])
def test_setvars_works_from_anywhere_twice_and_has_an_undo(shell, service, moved, program, name):
    script = f"""set -eu
        cd "$1"; env | sort >~/before
        . ./bin/{name}; env | sort >~/once
        ( . "$1/bin/{name}"; env | sort >~/twice; cd /; vector-add; echo "$OCL_ICD_VENDORS" )
        cal_unsetvars; env | sort >~/after"""
    env = {"HOME": shell.directory, "LD_PRELOAD": "libm.so.6"}
    result = shell.run(program, "-c", script, program, moved, env=env)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.endswith(f"driver in this process: no\n{moved}/lib/calrun/icd\n")

    def variables(file):
        return [line for line in (shell.directory / file).read_text().splitlines() if not line.startswith("SHLVL=")]

    assert variables("before") == variables("after") != variables("once") == variables("twice")


def test_the_worker_leaves_the_choice_of_libstdcxx_to_the_driver():
    dynamic_section = subprocess.check_output(["readelf", "-d", BUILD / "lib/calrun/calrun-worker"], text=True)
    assert "libc.so.6" in dynamic_section and "libstdc++" not in dynamic_section


def test_the_libraries_export_only_the_api_and_the_fronts_need_only_libc():
    def exports(library):
        return subprocess.check_output(["nm", "-D", "--defined-only", "-j", library], text=True).split()

    prefixes = {"opencl": "cl", "cuda": ("cu", "nvmlDeviceGetMemoryInfo"), "level_zero": "ze"}
    fronts = {api: front for api in prefixes if (front := BUILD / f"lib/calrun/libcalrun_{api}.so").exists()}
    more_tables = {"opencl": [], "cuda": ["cuda_other", "nvml"], "level_zero": ["level_zero_driver"]}
    tables = ["options", "stand_in", *(name for api in fronts for name in [api, *more_tables[api]])]
    assert set(exports(BUILD / "lib/calrun/libcalrun_shim.so")) == {f"calrun_{name}_table" for name in tables}
    if "level_zero" in fronts:
        assert not any("ProcAddrTable" in name for name in exports(fronts["level_zero"]))
    for api, front in fronts.items():
        assert {name for name in exports(front) if not name.startswith(prefixes[api])} == FRONT_EXTRAS
        dynamic = subprocess.check_output(["readelf", "-d", front], text=True).splitlines()
        assert [line.split()[-1] for line in dynamic if "NEEDED" in line] == ["[libdl.so.2]", "[libc.so.6]"]
