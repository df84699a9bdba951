"""Getting in, and each client's own variables, with the real service on the test driver."""

import pytest

from support.console import reported
from support.cuda import DRIVER, Console, needs_cuda, started
from support.harness import BUILD, eventually, joined

pytestmark = needs_cuda
THREE = {"CAL_TEST_CUDA_DEVICES": 3}
RUNTIME_TABLE = "6bd5fb6c5bf4e74a8987d93912fd9df9"
STORAGE_TABLE = "c693336e1121df11a8c368f355d89593"


def named(uuid):
    return f"GPU-{uuid[:8]}-{uuid[8:12]}-{uuid[12:16]}-{uuid[16:20]}-{uuid[20:]}"


@pytest.mark.parametrize("library", ["libcuda.so.1", "libcuda.so"])
def test_each_name_of_the_driver_reaches_the_service(shell, service, library):
    client = started(shell, {"CONSOLE_LIBRARY": library})
    assert (client("computes()"), client("has_test_driver()")) == (True, False)
    assert [entry["pid"] for entry in service.worker()["clients"]] == [client.process.pid]
    assert client.finish() == ("", "")


def test_masks_and_orders_give_what_they_give_bare_and_all_share_one_worker(shell, service):
    a, b, c = Console(shell, THREE, bare=True)("uuids()")
    cases = [
        (None, None, [a, b, c]), ("2,0", None, [c, a]), ("0,2,-1,1", None, [a, c]), ("1,7,0", None, [b]),
        (f"{named(c)},0", None, [c, a]), (named(b)[:-2], None, None), ("GPU-", None, "error 100"),
        ("", None, "error 100"), ("x", None, "error 100"), ("0,0", None, "error 101"),
        (None, "PCI_BUS_ID", [c, b, a]), ("0", "PCI_BUS_ID", [c]), ("0", "FASTEST_FIRST", [a]),
        (None, "SLOWEST", "error 101"),
    ]
    for mask, order, expected in cases:
        env = THREE | {"CUDA_VISIBLE_DEVICES": mask, "CUDA_DEVICE_ORDER": order}
        bare, forwarded = Console(shell, env, bare=True), Console(shell, env)
        answer = forwarded("uuids()")
        assert answer == bare("uuids()") == (expected or answer), (mask, order)
    assert service.worker()["api"] == "cuda"


def test_clients_with_different_masks_share_the_context_of_their_common_device(shell, service, tmp_path):
    env = THREE | {"CAL_TEST_CUDA_REPORT": tmp_path / "report"}
    first = started(shell, env | {"CUDA_VISIBLE_DEVICES": "0,2"}, device=1)
    second = started(shell, env | {"CUDA_VISIBLE_DEVICES": "2,1"}, device=0)
    assert first("computes()") is second("computes()") is True
    assert reported(tmp_path / "report", "context-created") == [(service.worker()["pid"], 2)]
    ordinals = """[get('CtxGetDevice', kind=c_int), get('PointerGetAttribute', 9, get('MemAlloc_v2', 8), kind=c_int),
                   get('PointerGetAttribute', 9, get('MemAllocAsync', 8, 0), kind=c_int)]""".replace("\n", "")
    assert (first(ordinals), second(ordinals)) == ([1, 1, 1], [0, 0, 0])
    bus_id = second("get('DeviceGetPCIBusId', 16, 1, kind=ctypes.c_char * 16)")
    assert first(f"get('DeviceGetByPCIBusId', {bus_id}, kind=c_int)") == "error 101"
    assert second(f"get('DeviceGetByPCIBusId', {bus_id}, kind=c_int)") == 1


def test_the_services_own_mask_hides_nothing(shell):
    shell.start("calrun", "-p", env={"CUDA_VISIBLE_DEVICES": "1", "CUDA_LAUNCH_BLOCKING": "1"})
    eventually(lambda: shell.run("calrun", "--status").returncode == 0)
    client = started(shell).do("launch(basic, 'wait_for_flag', flag := pinned_flag())", "poke(flag, 1)")
    assert len(client("uuids()")) == 2


def test_a_mig_instance_gets_a_worker_whose_driver_applies_the_mask(shell, service):
    uuid = Console(shell, bare=True)("uuids()")[1]
    mask = named(uuid).replace("GPU-", "MIG-")
    assert Console(shell, {"CUDA_VISIBLE_DEVICES": mask})("uuids()") == [uuid]
    assert service.worker()["driver_settings"]["CUDA_VISIBLE_DEVICES"] == mask


def test_launch_blocking_is_one_clients_own(shell, service):
    blocking, other = started(shell, {"CUDA_LAUNCH_BLOCKING": 1}), started(shell)
    other.do("launch(basic, 'wait_for_flag', flag := pinned_flag())", "poke(flag, 1)", "cu('CtxSynchronize')")
    blocking.do("launch(basic, 'store', get('MemAlloc_v2', 4))")
    assert blocking("launch(basic, 'store', 8)") == "error 700"
    assert len(service.worker()["clients"]) == 2


@pytest.mark.parametrize("target", ["stdout", "stderr", "errors.log"])
def test_the_log_file_gets_that_clients_errors_alone(shell, service, target):
    logging, other = started(shell, {"CUDA_LOG_FILE": target}), started(shell)
    assert other("get('MemAlloc_v2', 1 << 40)") == "error 2"
    assert logging("get('ModuleGetFunction', basic, b'missing')") == "error 500"
    assert logging("cu('CtxPushCurrent_v2', 0)") == "error 1"
    assert logging("computes()") is True
    assert len(service.worker()["clients"]) == 2
    outputs = dict(zip(["stdout", "stderr"], logging.finish()))
    first, second = (outputs.pop(target) if target in outputs else (shell.directory / target).read_text()).splitlines()
    assert "cuModuleGetFunction" in first and "cuCtxPushCurrent" in second
    assert not any(outputs.values()) and other.finish() == ("", "")


def test_each_variable_that_the_driver_reads_once_reaches_a_worker_of_its_own(shell, service):
    plain = started(shell)
    plain_worker = service.worker()["pid"]
    for name in """MANAGED_FORCE_DEVICE_ALLOC CACHE_DISABLE CACHE_PATH CACHE_MAXSIZE FORCE_PTX_JIT FORCE_JIT
            DISABLE_PTX_JIT DISABLE_JIT FORCE_PRELOAD_LIBRARIES DEVICE_MAX_CONNECTIONS DEVICE_MAX_COPY_CONNECTIONS
            SCALE_LAUNCH_QUEUES GRAPHS_USE_NODE_PRIORITY DEVICE_WAITS_ON_EXCEPTION AUTO_BOOST MODULE_LOADING
            DEVICE_DEFAULT_PERSISTING_L2_CACHE_PERCENTAGE_LIMIT MODULE_DATA_LOADING
            BINARY_LOADER_THREAD_COUNT""".split():
        client = Console(shell, {f"CUDA_{name}": "1"}).do("uuids()")
        [worker] = [worker for worker in shell.status()["workers"] if f"CUDA_{name}" in worker["driver_settings"]]
        value = shell.directory / "1" if name.endswith("PATH") else "1"
        assert f"CUDA_{name}={value}" in open(f"/proc/{worker['pid']}/environ").read().split("\0")
        assert worker["pid"] != plain_worker
        client.finish()
    assert started(shell, {"CUDA_DISABLE_PTX_JIT": 1})("load('basic.ptx')").startswith("error")
    plain.do("load('basic.ptx')")


def test_without_a_driver_or_a_service_there_is_an_error_and_one_line(shell):
    client = Console(shell)
    assert client("uuids()") == client("uuids()") == "error 100"
    assert client("get('DeviceGetCount')") == "error 3"
    client.do("cu('GetErrorString', 100, byref(words := ctypes.c_char_p()))")
    assert client("words.value") == b"CUDA_ERROR_NO_DEVICE"
    [line] = client.finish()[1].splitlines()
    assert "no service runs" in line

    shell.start("calrun", "-p")
    eventually(lambda: shell.run("calrun", "--status").returncode == 0)
    client = Console(shell, {"CAL_CUDA_DRIVER": "/nowhere/libcuda.so"})
    assert client("uuids()") == client("get('DriverGetVersion')") == "error 100"
    [line] = client.finish()[1].splitlines()
    assert "found no CUDA driver" in line and "/nowhere/libcuda.so" in line


def test_cuda_can_be_left_alone_and_each_setvars_script_adds_its_api(shell):
    probe = "python3", "-c", "import ctypes; ctypes.CDLL('libcuda.so.1'); print(open('/proc/self/maps').read())"
    env = {"LD_LIBRARY_PATH": DRIVER.parent / "bare"}

    def is_forwarded(*command, **more):
        return "libcuda_test" not in shell.output(*command, env=env | more)

    ocl, cuda = BUILD / "bin/cal_setvars_ocl.sh", BUILD / "bin/cal_setvars_cuda.sh"
    assert is_forwarded("calrun", *probe)
    assert not is_forwarded("calrun", *probe, CAL_ENABLE_CUDA_IN_CALRUN=0)
    assert not is_forwarded(*joined(*probe, script=ocl))
    assert is_forwarded(*joined(*joined(*probe, script=ocl), script=cuda))
    assert "opencl" not in shell.output(*joined("printenv", "LD_PRELOAD", script=cuda), env=env)


def test_where_there_is_no_driver_a_program_that_probes_for_one_finds_none(shell):
    probe = "python3", "-c", "import ctypes; ctypes.CDLL('libcuda.so.1')"
    if (bare := shell.run(*probe)).returncode == 0:
        pytest.skip("this machine has a CUDA driver")
    assert shell.run("calrun", *probe).stderr == shell.run(*joined(*probe)).stderr == bare.stderr


def test_a_refused_call_is_listed_and_named_once(shell, service):
    listed = shell.output("calrun", "-u", "cuda").split()
    assert "cuCheckpointProcessLock" in listed and "cuLaunchKernel" not in listed
    client = started(shell)
    assert client("cu('CheckpointProcessLock', 0, 0)") == client("cu('CheckpointProcessLock', 0, 0)") == "error 801"
    [line] = client.finish()[1].splitlines()
    assert "cuCheckpointProcessLock is refused" in line


def test_an_exclusive_device_serves_one_workers_clients_and_tells_anothers_why_not(shell, service, tmp_path):
    env = {"CAL_TEST_CUDA_EXCLUSIVE": tmp_path}
    clients = [started(shell, env) for _ in range(3)]
    assert [client("computes()") for client in clients] == [True] * 3
    outsider = Console(shell, env | {"CAL_GROUP": "other"})
    assert outsider("start()") == "error 46"
    for client in clients:
        client.finish()
    eventually(lambda: outsider("start()") is None)
    assert outsider("computes()") is True
    [line] = outsider.finish()[1].splitlines()
    assert "exclusive-process mode" in line and "CAL_GROUP" in line


def test_export_tables_are_the_drivers_own_and_load_it_only_when_asked_for(shell, service):
    client = started(shell)
    assert client("has_test_driver()") is False
    assert client("call(table('7e' * 16)[1])") == 42
    assert client("has_test_driver()") is True
    assert client("table('01' * 16)") == "error 1"
    assert client(f"table('{RUNTIME_TABLE}')") == "error 801"
    [line] = client.finish()[1].splitlines()
    assert "--route direct" in line


def test_the_tables_primary_handle_becomes_the_clients_and_it_makes_no_context(shell, service, tmp_path):
    env = {"CAL_TEST_CUDA_PRIMARY_TABLE": 1, "CAL_TEST_CUDA_REPORT": tmp_path / "report", "CUDA_VISIBLE_DEVICES": 1}
    client = started(shell, env)
    earlier = client("get('CtxGetCurrent')")
    token = client(f"call(table('{RUNTIME_TABLE}')[2], byref(token := c_uint64()), 0) or token.value")
    assert client("get('CtxGetCurrent')") == client("get('DevicePrimaryCtxRetain', 0)") == token != earlier
    assert client("get('PointerGetAttribute', 1, get('MemAlloc_v2', 4))") == token
    assert client(f"cu('CtxSetCurrent', {earlier}) or computes()") is True
    assert reported(tmp_path / "report", "context-created") == [(service.worker()["pid"], 1)]


def test_context_local_storage_keeps_values_until_their_context_ends(shell, service):
    client = started(shell).do(
        f"bool(storage := table('{STORAGE_TABLE}'))", "(ended := [])",
        "bool(ending := ctypes.CFUNCTYPE(None, *[c_void_p] * 3)(lambda _, key, value: ended.append((key, value))))")
    put, delete, look_up = "call(storage[0], 0, {}, {}, ending)", "call(storage[1], 0, {})", \
        "call(storage[2], byref(value := c_uint64()), 0, {}) or value.value"
    assert [client(put.format(1, 11)), client(put.format(2, 22)), client(delete.format(1))] == [0, 0, 0]
    assert [client(look_up.format(1)), client(look_up.format(2))] == [400, 22]
    assert client("cu('DevicePrimaryCtxReset_v2', 0) or ended") == [(2, 22)]


def test_a_process_may_use_opencl_beside_cuda(shell, service):
    client = started(shell)
    assert client("ctypes.CDLL('libOpenCL.so.1').clGetPlatformIDs(0, None, byref(c_int()))") == 0
    assert client("computes()") is True
    assert sorted(worker["api"] for worker in shell.status()["workers"]) == ["cuda", "ocl"]
