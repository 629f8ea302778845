#include <stddef.h>
#include <stdint.h>

enum { SHORT_LIST = 16 };

/* A piece has the layout of a Go []byte. */
typedef struct {
	char *data;
	size_t len, cap;
} piece;

typedef struct {
	piece pieces[SHORT_LIST];
} short_list;

/* A guard runs work(arg), and returns 0 or the address that faulted. */
typedef uintptr_t (*guard_func)(void (*work)(void *), void *arg);

uintptr_t pmemkit_gather_short(char *dst, short_list list, size_t count, guard_func guard);
/* The list is of pieces. It is a char * so that cgo does not search the whole object around it. */
uintptr_t pmemkit_gather(char *dst, const char *list, size_t count, guard_func guard);
