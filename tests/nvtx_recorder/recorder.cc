// A profiler, as NVTX sees one. Loaded through NVTX_INJECTION64_PATH, it writes the name of each
// range to standard error, indented by how deeply it is nested.

#define NVTX_NO_IMPL
#include <nvtx3/nvToolsExt.h>

#include <cstdio>

namespace {

thread_local int depth = 0;

int Push(nvtxDomainHandle_t /*domain*/, const nvtxEventAttributes_t* range) {
  std::fprintf(stderr, "range:%*s%s\n", depth, "", range->message.ascii);
  return depth++;
}

int Pop(nvtxDomainHandle_t /*domain*/) { return --depth; }

}  // namespace

extern "C" int InitializeInjectionNvtx2(NvtxGetExportTableFunc_t get_table) {
  const auto* callbacks =
      static_cast<const NvtxExportTableCallbacks*>(get_table(NVTX_ETID_CALLBACKS));
  NvtxFunctionTable table = nullptr;
  unsigned size = 0;
  if (callbacks->GetModuleFunctionTable(NVTX_CB_MODULE_CORE2, &table, &size) == 0) return 0;
  *table[NVTX_CBID_CORE2_DomainRangePushEx] = reinterpret_cast<NvtxFunctionPointer>(&Push);
  *table[NVTX_CBID_CORE2_DomainRangePop] = reinterpret_cast<NvtxFunctionPointer>(&Pop);
  return 1;
}
