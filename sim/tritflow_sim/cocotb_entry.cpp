// Makes cocotb's main() an entry point of a design's library. Its source is appended to this file.
// cocotb's own library is opened only then, so the C++ harness does not depend on it.

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>

extern "C" {

[[gnu::visibility("default")]] int run_cocotb(int argument_count, char** arguments);

void start_cocotb() {
    void* library = dlopen(std::getenv("TRITFLOW_COCOTB_LIBRARY"), RTLD_LAZY | RTLD_GLOBAL);
    void* bootstrap = library ? dlsym(library, "vlog_startup_routines_bootstrap") : nullptr;
    if (!bootstrap) {
        std::fprintf(stderr, "error: %s\n", dlerror());
        std::exit(1);
    }
    reinterpret_cast<void (*)()>(bootstrap)();
}
}

#define main run_cocotb
#define vlog_startup_routines_bootstrap start_cocotb
