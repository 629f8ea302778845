#include <stddef.h>
#include <stdint.h>

void pmemkit_guard_install(void);

/* These return 0, or the address that faulted. */
uintptr_t pmemkit_guard_copy(char *dst, const char *src, size_t n, unsigned flags);
/* Each range is two words: an offset from base, and a length. */
uintptr_t pmemkit_guard_persist(const char *base, const int64_t *ranges, size_t count);
uintptr_t pmemkit_guard_run(void (*work)(void *), void *arg);
