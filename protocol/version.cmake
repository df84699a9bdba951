# Writes OUTPUT, which defines the release and the protocol's version: the release and a digest of INPUTS.
foreach(input IN LISTS INPUTS)
  file(SHA256 ${input} digest)
  string(APPEND digests ${digest})
endforeach()
string(SHA256 digest "${digests}")
string(SUBSTRING ${digest} 0 12 digest)
file(WRITE ${OUTPUT} "namespace calrun {
extern const char* const kRelease = \"${RELEASE}\";
extern const char* const kProtocolVersion = \"${RELEASE}+${digest}\";
}
")
