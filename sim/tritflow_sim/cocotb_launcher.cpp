// Usage: cocotb_launcher LIBRARY [ARGUMENT...]. Runs a design's library under cocotb.

#include <dlfcn.h>
#include <stdio.h>

int main(int argument_count, char** arguments) {
    void* library = dlopen(arguments[1], RTLD_LAZY | RTLD_GLOBAL);  // cocotb calls its VPI.
    void* run_cocotb = library ? dlsym(library, "run_cocotb") : nullptr;
    if (!run_cocotb) {
        fprintf(stderr, "error: %s\n", dlerror());
        return 1;
    }
    return reinterpret_cast<int (*)(int, char**)>(run_cocotb)(argument_count - 1, arguments + 1);
}
