#include <algorithm>

#include "daemon/opencl/forms.h"
#include "daemon/worker/working_directory.h"
#include "protocol/log.h"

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

// Handles that stay valid on another thread, whatever the client releases meanwhile.
template <class Handle>
class Retained {
 public:
  explicit Retained(Call& call) : handles_(call.get_handles<Handle>()) {
    for (Handle handle : handles_.elements) references_.push_back(Owned<Handle>::retained(handle));
  }
  cl_uint count() const { return handles_.count(); }
  const Handle* get() { return handles_.get(); }

 private:
  Array<Handle> handles_;
  std::vector<Owned<Handle>> references_;
};

const char* get_required_string(Call& call) {
  const char* string = call.get_string();
  if (string == nullptr) throw ProtocolError("a string is missing");
  return string;
}

std::optional<std::string> optional_string(const char* string) {
  return string != nullptr ? std::optional<std::string>(string) : std::nullopt;
}

Owned<cl_program> program_from(cl_context context, const std::string& source) {
  // A copy, for the sake of alignment.
  const Bytes bytes = std::as_bytes(std::span(source));
  const std::vector<std::byte> aligned(bytes.begin(), bytes.end());
  Reader strings(aligned);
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

// The program of that name, as an object that nobody else has.
Held<cl_program>& own_program(Client& client, Name name) {
  Held<cl_program>& program = client.get<cl_program>(name);
  if (program.may_be_shared) program.owned = program_from(context_of(program.handle()), program.source);
  program.may_be_shared = false;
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
template <class Subject>
struct Build {
  Build(Subject built, Call& call)
      : subject(Owned<Subject>::retained(built)),
        directory(get_required_string(call)),
        devices(call),
        options(optional_string(call.get_string())) {}

  const char* given_options() const { return options ? options->c_str() : nullptr; }

  Owned<Subject> subject;
  std::string directory;
  Retained<cl_device_id> devices;
  std::optional<std::string> options;
};

cl_int run(Build<cl_program>& build) {
  const WorkingDirectory here(build.directory);
  return driver().clBuildProgram(build.subject.get(), build.devices.count(), build.devices.get(), build.given_options(),
                                 nullptr, nullptr);
}

}  // namespace

int32_t handlers::on_create_program_with_source(Client& client, Request& request) {
  Call call(client, request);
  const auto name = call.get_value<Name>();
  auto* context = call.get_handle<cl_context>();
  std::string source(reinterpret_cast<const char*>(request.in.rest().data()), request.in.rest().size());
  client.bind(name, program_from(context, source));
  client.get<cl_program>(name).source = std::move(source);
  return CL_SUCCESS;
}

int32_t handlers::on_create_program_with_binary(Client& client, Request& request) {
  Create call(client, request);
  auto* context = call.get_handle<cl_context>();
  auto devices = call.get_handles<cl_device_id>();
  auto statuses = call.get_output<cl_int>(devices.count());
  Pieces<unsigned char> binaries(request.in);
  if (binaries.starts.size() != devices.count()) throw ProtocolError("binaries and devices differ in number");
  const cl_int result = call.run([&](cl_int* status) {
    return driver().clCreateProgramWithBinary(context, devices.count(), devices, binaries.lengths.data(),
                                              binaries.starts.data(), statuses, status);
  });
  call.put_output(statuses);
  return result;
}

int32_t handlers::on_build_program(Client& client, Request& request) {
  Call call(client, request);
  const auto name = call.get_value<Name>();
  Held<cl_program>& program = own_program(client, name);
  Build build(program.handle(), call);
  const std::string_view files = request.in.get_text();
  cl_context context = context_of(program.handle());
  if (files.data() == nullptr || program.source.empty() || !client.platforms().is_shared(context)) {
    request.answer_later([build](Writer& /*out*/) mutable { return run(build); });
    return CL_SUCCESS;
  }

  program.may_be_shared = true;
  const std::string key =
      text("{} {} {}\n{}{}{}", static_cast<void*>(context), build.options ? build.options->size() : SIZE_MAX,
           files.size(), build.options.value_or(""), files, program.source);
  request.answer_later([build, key, name, &cache = client.platforms().programs(),
                        deliveries = client.deliveries()](Writer& /*out*/) mutable {
    cl_int status = CL_SUCCESS;
    auto cached = cache.find_or_build(key, [&]() -> std::optional<Owned<cl_program>> {
      log::debug("compiling a program that is not in the cache");
      status = run(build);
      if (status != CL_SUCCESS || has_variables(build.subject.get())) return std::nullopt;
      return build.subject;
    });
    if (cached) deliveries->add(name, std::move(*cached), true);
    return status;
  });
  return CL_SUCCESS;
}

int32_t handlers::on_compile_program(Client& client, Request& request) {
  Call call(client, request);
  Build build(own_program(client, call.get_value<Name>()).handle(), call);
  Retained<cl_program> headers(call);
  std::vector<std::string> names;
  for (cl_uint i = 0; i < headers.count(); ++i) names.emplace_back(get_required_string(call));
  request.answer_later([build, headers, names](Writer& /*out*/) mutable {
    std::vector<const char*> pointers(names.size());
    std::transform(names.begin(), names.end(), pointers.begin(), [](const std::string& name) { return name.c_str(); });
    const WorkingDirectory here(build.directory);
    return driver().clCompileProgram(build.subject.get(), build.devices.count(), build.devices.get(),
                                     build.given_options(), headers.count(), headers.get(),
                                     names.empty() ? nullptr : pointers.data(), nullptr, nullptr);
  });
  return CL_SUCCESS;
}

int32_t handlers::on_link_program(Client& client, Request& request) {
  Call call(client, request);
  Build build(call.get_handle<cl_context>(), call);
  const auto name = call.get_value<Name>();
  request.answer_later(
      [build, name, inputs = Retained<cl_program>(call), deliveries = client.deliveries()](Writer& out) mutable {
        const WorkingDirectory here(build.directory);
        cl_int status = CL_SUCCESS;
        // A failed link may still make a program, for the sake of its log.
        Owned program(driver().clLinkProgram(build.subject.get(), build.devices.count(), build.devices.get(),
                                             build.given_options(), inputs.count(), inputs.get(), nullptr, nullptr,
                                             &status));
        out.put<cl_bool>(program ? CL_TRUE : CL_FALSE);
        if (program) deliveries->add(name, std::move(program), false);
        return status;
      });
  return CL_SUCCESS;
}

int32_t handlers::on_get_program_devices(Client& client, Request& request) {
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
    request.out.put(client.name_of(devices[i]));
    request.out.put(sizes[i]);
    request.out.put_array(binaries[i]);
  }
  return CL_SUCCESS;
}

}  // namespace calrun::worker::opencl
