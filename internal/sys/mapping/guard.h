#include <stddef.h>
#include <stdint.h>

void pmemkit_guard_install(void);

/* These return 0, or the address that faulted. */
uintptr_t pmemkit_guard_copy(char *dst, const char *src, size_t n, unsigned flags);
uintptr_t pmemkit_guard_flush(const char *addr, size_t n, int drain);
