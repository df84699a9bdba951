#include <algorithm>

#include "daemon/opencl/forms.h"
#include "daemon/worker/working_directory.h"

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

// What building, compiling and linking have in common.
template <class Subject>
struct Build {
  explicit Build(Call& call)
      : subject(Owned<Subject>::retained(call.get_handle<Subject>())),
        directory(get_required_string(call)),
        devices(call),
        options(get_required_string(call)) {}

  Owned<Subject> subject;
  std::string directory;
  Retained<cl_device_id> devices;
  std::string options;
};

}  // namespace

int32_t handlers::on_create_program_with_source(Client& client, Request& request) {
  Create call(client, request);
  auto* context = call.get_handle<cl_context>();
  Pieces<char> source(request.in);
  return call.run([&](cl_int* status) {
    return driver().clCreateProgramWithSource(context, static_cast<cl_uint>(source.starts.size()), source.starts.data(),
                                              source.lengths.data(), status);
  });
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
  request.answer_later([build = Build<cl_program>(call)](Writer& /*out*/) mutable {
    const WorkingDirectory here(build.directory);
    return driver().clBuildProgram(build.subject.get(), build.devices.count(), build.devices.get(),
                                   build.options.c_str(), nullptr, nullptr);
  });
  return CL_SUCCESS;
}

int32_t handlers::on_compile_program(Client& client, Request& request) {
  Call call(client, request);
  Build<cl_program> build(call);
  Retained<cl_program> headers(call);
  std::vector<std::string> names;
  for (cl_uint i = 0; i < headers.count(); ++i) names.emplace_back(get_required_string(call));
  request.answer_later([build, headers, names](Writer& /*out*/) mutable {
    std::vector<const char*> pointers(names.size());
    std::transform(names.begin(), names.end(), pointers.begin(), [](const std::string& name) { return name.c_str(); });
    const WorkingDirectory here(build.directory);
    return driver().clCompileProgram(build.subject.get(), build.devices.count(), build.devices.get(),
                                     build.options.c_str(), headers.count(), headers.get(),
                                     names.empty() ? nullptr : pointers.data(), nullptr, nullptr);
  });
  return CL_SUCCESS;
}

int32_t handlers::on_link_program(Client& client, Request& request) {
  Call call(client, request);
  Build<cl_context> build(call);
  const auto name = call.get_value<Name>();
  request.answer_later(
      [build, name, inputs = Retained<cl_program>(call), linked = client.linked_programs()](Writer& out) mutable {
        const WorkingDirectory here(build.directory);
        cl_int status = CL_SUCCESS;
        // A failed link may still make a program, for the sake of its log.
        Owned program(driver().clLinkProgram(build.subject.get(), build.devices.count(), build.devices.get(),
                                             build.options.empty() ? nullptr : build.options.c_str(), inputs.count(),
                                             inputs.get(), nullptr, nullptr, &status));
        out.put<cl_bool>(program ? CL_TRUE : CL_FALSE);
        if (program) {
          const std::lock_guard lock(linked->mutex);
          linked->programs.emplace_back(name, std::move(program));
          linked->any = true;
        }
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
