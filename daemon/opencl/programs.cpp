#include <algorithm>

#include <list>
#include "daemon/opencl/build_place.h"
#include "daemon/opencl/marshallers.h"
#include "daemon/opencl/pocl.h"
#include "protocol/base/log.h"

namespace calrun::worker::opencl {
namespace {

// The rest of the command, as the parallel arrays that OpenCL takes.
template <class Letter>
struct Pieces {
  explicit Pieces(Reader& in) {
    while (!in.empty()) {
      const auto piece = in.get_array<Letter>();
      // A length of zero would have the driver look for a terminator.
      starts.push_back(piece.empty() && piece.data() != nullptr ? &kEmpty : piece.data());
      lengths.push_back(piece.size());
    }
  }

  static constexpr Letter kEmpty = 0;
  std::vector<const Letter*> starts;
  std::vector<size_t> lengths;
};

const char* get_required_string(Call& call) {
  const char* string = call.get_string();
  if (string == nullptr) throw ProtocolError("a string is missing");
  return string;
}

Owned<cl_program> program_from(cl_context context, Bytes source) {
  Reader strings(source);
  Pieces<char> pieces(strings);
  cl_int status = CL_SUCCESS;
  Owned program(driver().clCreateProgramWithSource(context, static_cast<cl_uint>(pieces.starts.size()),
                                                   pieces.starts.data(), pieces.lengths.data(), &status));
  require_success(status);
  return program;
}

cl_context context_of(cl_program program) {
  return info<cl_context>(driver().clGetProgramInfo, program, CL_PROGRAM_CONTEXT);
}

// The program of that id, as an object that nobody else has.
Held<cl_program>& own_program(Client& client, ObjectId id) {
  Held<cl_program>& program = client.get<cl_program>(id);
  if (program.may_be_shared) program.owned = program_from(context_of(program.handle()), program.source);
  program.may_be_shared = false;
  program.signatures.clear();
  return program;
}

// Those must stay each client's own.
bool has_variables(cl_program program) {
  const auto devices = info_array<cl_device_id>(driver().clGetProgramInfo, program, CL_PROGRAM_DEVICES);
  return std::any_of(devices.begin(), devices.end(), [&](cl_device_id device) {
    // Devices before OpenCL 2.0 know neither the query nor such variables.
    size_t size = 0;
    driver().clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_GLOBAL_VARIABLE_TOTAL_SIZE, sizeof size, &size,
                                   nullptr);
    return size != 0;
  });
}

// What building, compiling and linking have in common.
struct Build {
  Build(Call& call, Request& request)
      : files(BuildFiles::decode(request.in)), devices(call.get_handles<cl_device_id>()), options(call.get_string()) {}

  // `compile` gets the options, which need not be the client's.
  template <class Compile>
  cl_int run(cl_program program, cl_int failure, const Compile& compile) {
    const BuildPlace place(files, failure);
    std::string own = place.is_copy() ? files.options_for_copy.value_or("") : options != nullptr ? options : "";
    const auto all = info_array<cl_device_id>(driver().clGetProgramInfo, program, CL_PROGRAM_DEVICES);
    is_for_pocl = std::ranges::any_of(all, is_pocl);
    const bool is_salted = files.may_have_variables && is_for_pocl;
    if (is_salted) own += option_for_own_variables();
    has_other_options = place.is_copy() || is_salted;
    const cl_int status = compile(has_other_options ? own.c_str() : options);
    may_be_cached = status == CL_SUCCESS && !has_other_options && place.is_unchanged();
    return status;
  }

  cl_int run(cl_program program, const Client& client) {
    return run(program, CL_BUILD_PROGRAM_FAILURE, [&](const char* given) {
      if (files.may_take_long && is_for_pocl && client.tenant.worker.placement.clients() > 1 &&
          !build_elsewhere_first(program, given, *client.link))
        return CL_BUILD_PROGRAM_FAILURE;
      return driver().clBuildProgram(program, devices.count(), devices, given, nullptr, nullptr);
    });
  }

  void note_obstacles(Held<cl_program>& program) const {
    if (!files.is_repeatable && !program.source.empty())
      program.obstacle = "it has a program that depends on the time, or on files that calrun does not know";
    if (files.may_have_variables || has_variables(program.handle())) program.obstacle = kHasVariables;
  }

  // All that decides the result.
  std::string key(cl_context context, Bytes source) const {
    Writer all;
    put(all, context, source);
    all.put_string(options);
    for (const auto& [path, contents] : files.files) {
      if (contents) put(all, path, *contents);
    }
    return {reinterpret_cast<const char*>(all.bytes().data()), all.bytes().size()};
  }

  BuildFiles files;
  Array<cl_device_id> devices;
  const char* options;
  bool is_for_pocl = false;
  bool has_other_options = false;
  bool may_be_cached = false;
};

// Another build may put a cached program in the place of one, so the object table's pin is not enough.
std::vector<Owned<cl_program>> retain_all(Array<cl_program>& programs) {
  std::vector<Owned<cl_program>> references;
  for (cl_program program : programs.values()) references.push_back(Owned<cl_program>::retained(program));
  return references;
}

}  // namespace

int32_t handlers::CreateProgramWithSource(Client& client, Request& request) {
  Call call(client, request);
  const auto id = call.get_value<ObjectId>();
  auto* context = call.get_handle<cl_context>();
  const size_t size = request.in.rest().size();
  client.bind(id, program_from(context, request.in.rest()));
  Held<cl_program>& program = client.get<cl_program>(id);
  program.source = Bytes(*program.origin.arguments).last(size);
  return CL_SUCCESS;
}

int32_t handlers::CreateProgramWithBinary(Client& client, Request& request) {
  Create call(client, request);
  auto* context = call.get_handle<cl_context>();
  auto devices = call.get_handles<cl_device_id>();
  auto statuses = call.get_output<cl_int>(devices.count());
  Pieces<unsigned char> binaries(request.in);
  if (binaries.starts.size() != devices.count()) throw ProtocolError("binaries and devices differ in number");
  std::list<std::vector<unsigned char>> copies;
  bool may_have_variables = false;
  for (size_t i = 0; i < devices.count(); ++i) {
    if (binaries.starts[i] == nullptr || binaries.lengths[i] == 0 || !is_pocl(devices.values()[i])) continue;
    may_have_variables |=
        give_own_variables(copies.emplace_back(binaries.starts[i], binaries.starts[i] + binaries.lengths[i]));
    binaries.starts[i] = copies.back().data();
  }
  const cl_int result = call.run([&](cl_int* status) {
    return driver().clCreateProgramWithBinary(context, devices.count(), devices, binaries.lengths.data(),
                                              binaries.starts.data(), statuses, status);
  });
  if (result == CL_SUCCESS && may_have_variables)
    client.get<cl_program>(Reader(request.arguments).get<ObjectId>()).obstacle = kHasVariables;
  call.put_output(statuses);
  return result;
}

int32_t handlers::BuildProgram(Client& client, Request& request) {
  BlockingCalls::require_own_thread();
  Call call(client, request);
  Held<cl_program>& program = own_program(client, call.get_value<ObjectId>());
  const Owned<cl_program> own = program.owned;
  Build build(call, request);
  cl_context context = context_of(own.get());
  cl_int status = CL_SUCCESS;
  const auto compile = [&]() -> std::optional<Owned<cl_program>> {
    log::debug("compiling a program that is not in the cache");
    status = build.run(own.get(), client);
    return build.may_be_cached && !has_variables(own.get()) ? std::optional(own) : std::nullopt;
  };
  if (!build.files.is_repeatable || build.files.may_have_variables || program.source.empty() ||
      !client.driver_state.is_shared(context)) {
    status = blocking([&] { return build.run(own.get(), client); });
  } else {
    program.may_be_shared = true;
    const std::string key = build.key(context, program.source);
    if (auto cached = blocking([&] { return client.driver_state.programs().find_or_build(key, compile); })) {
      program.owned = std::move(*cached);
      client.tenant.record.program_cache_hits.add();
    }
  }
  build.note_obstacles(program);
  request.out.put<cl_bool>(build.has_other_options ? CL_TRUE : CL_FALSE);
  return status;
}

int32_t handlers::CompileProgram(Client& client, Request& request) {
  BlockingCalls::require_own_thread();
  Call call(client, request);
  Held<cl_program>& held = own_program(client, call.get_value<ObjectId>());
  const Owned<cl_program> program = held.owned;
  Build build(call, request);
  auto headers = call.get_handles<cl_program>();
  const auto references = retain_all(headers);
  std::vector<const char*> names(headers.count());
  for (const char*& name : names) name = get_required_string(call);
  const auto compile = [&](const char* options) {
    return driver().clCompileProgram(program.get(), build.devices.count(), build.devices, options, headers.count(),
                                     headers, names.empty() ? nullptr : names.data(), nullptr, nullptr);
  };
  const cl_int status = blocking([&] { return build.run(program.get(), CL_COMPILE_PROGRAM_FAILURE, compile); });
  build.note_obstacles(held);
  request.out.put<cl_bool>(build.has_other_options ? CL_TRUE : CL_FALSE);
  return status;
}

int32_t handlers::LinkProgram(Client& client, Request& request) {
  Call call(client, request);
  auto* context = call.get_handle<cl_context>();
  Build build(call, request);
  const auto id = call.get_value<ObjectId>();
  auto inputs = call.get_handles<cl_program>();
  const auto references = retain_all(inputs);
  cl_int status = CL_SUCCESS;
  // A failed link may still make a program, for the sake of its log.
  Owned program(blocking([&] {
    const BuildPlace place(build.files, CL_LINK_PROGRAM_FAILURE);
    return driver().clLinkProgram(context, build.devices.count(), build.devices, build.options, inputs.count(), inputs,
                                  nullptr, nullptr, &status);
  }));
  request.out.put<cl_bool>(program ? CL_TRUE : CL_FALSE);
  if (program) client.bind(id, std::move(program));
  return status;
}

int32_t handlers::GetProgramDevices(Client& client, Request& request) {
  Call call(client, request);
  auto* program = call.get_handle<cl_program>();
  const auto wanted = call.get_value<cl_program_info>();
  const auto query = driver().clGetProgramInfo;
  const auto devices = info_array<cl_device_id>(query, program, CL_PROGRAM_DEVICES);
  std::vector<size_t> sizes;
  if (wanted != CL_PROGRAM_DEVICES) sizes = info_array<size_t>(query, program, CL_PROGRAM_BINARY_SIZES);
  sizes.resize(devices.size());

  std::vector<std::vector<std::byte>> binaries(devices.size());
  if (wanted == CL_PROGRAM_BINARIES) {
    std::vector<std::byte*> targets;
    for (size_t i = 0; i < devices.size(); ++i) {
      binaries[i].resize(sizes[i]);
      targets.push_back(binaries[i].data());
    }
    require_success(query(program, CL_PROGRAM_BINARIES, std::span(targets).size_bytes(), targets.data(), nullptr));
  }
  for (size_t i = 0; i < devices.size(); ++i) {
    request.out.put(client.id_of(devices[i]));
    request.out.put(sizes[i]);
    request.out.put_array(binaries[i]);
  }
  return CL_SUCCESS;
}

}  // namespace calrun::worker::opencl
