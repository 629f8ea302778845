//go:build libpmem && cgo

// One shim for each call into libpmem that needs one.

#include <errno.h>
#include <libpmem.h>
#include <stdlib.h>
#include <string.h>

// A goroutine can change threads between two cgo calls, so a call that can fail
// fetches the thread's errno and message before it returns to Go.
typedef struct {
	int errnum;    // 0 on success
	char *message; // the caller frees it
} failure;

static inline failure failure_if(int failed) {
	failure f = {0, NULL};
	if (failed) {
		f.errnum = errno ? errno : EIO;
		f.message = strdup(pmem_errormsg());
	}
	return f;
}

typedef struct {
	void *addr;
	size_t len;
	int is_pmem;
	failure failure;
} mapping;

static inline mapping go_map_file(const char *path, size_t len, int flags, mode_t mode) {
	mapping m = {0};
	errno = 0;
	m.addr = pmem_map_file(path, len, flags, mode, &m.len, &m.is_pmem);
	m.failure = failure_if(m.addr == NULL);
	return m;
}

static inline failure go_unmap(char *p, size_t n) {
	errno = 0;
	return failure_if(pmem_unmap(p, n) != 0);
}

static inline failure go_msync(char *p, size_t n) {
	errno = 0;
	return failure_if(n > 0 && pmem_msync(p, n) != 0);
}

static inline failure go_deep_drain(char *p, size_t n) {
	errno = 0;
	return failure_if(n > 0 && pmem_deep_drain(p, n) != 0);
}

static inline failure go_deep_persist(char *p, size_t n) {
	errno = 0;
	return failure_if(n > 0 && pmem_deep_persist(p, n) != 0);
}

static inline failure go_has_auto_flush(int *answer) {
	errno = 0;
	*answer = pmem_has_auto_flush();
	return failure_if(*answer < 0);
}

static inline failure go_check_version(unsigned major, unsigned minor) {
	const char *mismatch = pmem_check_version(major, minor);
	failure f = {mismatch ? EINVAL : 0, mismatch ? strdup(mismatch) : NULL};
	return f;
}

// These take char * because cgo searches what a void * points at for Go
// pointers, on every call.

static inline int go_is_pmem(char *p, size_t n) { return pmem_is_pmem(p, n); }
static inline void go_flush(char *p, size_t n) { pmem_flush(p, n); }
static inline void go_deep_flush(char *p, size_t n) { pmem_deep_flush(p, n); }
static inline void go_persist(char *p, size_t n) { pmem_persist(p, n); }

static inline void go_memcpy(char *d, char *s, size_t n, unsigned f) { pmem_memcpy(d, s, n, f); }
static inline void go_memcpy_nodrain(char *d, char *s, size_t n) { pmem_memcpy_nodrain(d, s, n); }
static inline void go_memcpy_persist(char *d, char *s, size_t n) { pmem_memcpy_persist(d, s, n); }

static inline void go_memmove(char *d, char *s, size_t n, unsigned f) { pmem_memmove(d, s, n, f); }
static inline void go_memmove_nodrain(char *d, char *s, size_t n) { pmem_memmove_nodrain(d, s, n); }
static inline void go_memmove_persist(char *d, char *s, size_t n) { pmem_memmove_persist(d, s, n); }

static inline void go_memset(char *d, int c, size_t n, unsigned f) { pmem_memset(d, c, n, f); }
static inline void go_memset_nodrain(char *d, int c, size_t n) { pmem_memset_nodrain(d, c, n); }
static inline void go_memset_persist(char *d, int c, size_t n) { pmem_memset_persist(d, c, n); }
