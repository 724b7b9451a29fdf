/* Preloaded, it adds to the date the seconds in the 8-byte file that DATE_SHIFT_FILE names.
 * Every process sees a change to that file at once, as it would see the real date being set. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define REAL(name)                 \
  static __typeof__(name) *real; \
  if (!real) real = dlsym(RTLD_NEXT, #name)

static int64_t shift_s(void) {
  static volatile int64_t *shift;
  if (!shift) {
    int file = open(getenv("DATE_SHIFT_FILE"), O_RDONLY);
    shift = mmap(NULL, sizeof *shift, PROT_READ, MAP_SHARED, file, 0);
    close(file);
  }
  return *shift;
}

int clock_gettime(clockid_t clock, struct timespec *now) {
  REAL(clock_gettime);
  int status = real(clock, now);
  if (clock == CLOCK_REALTIME) now->tv_sec += shift_s();
  return status;
}

/* The kernel knows only the true date. A deadline this large is a date, not a monotonic time. */
static struct timespec unshifted(const struct timespec *at) {
  return (struct timespec){at->tv_sec - (at->tv_sec > 1e9 ? shift_s() : 0), at->tv_nsec};
}

int pthread_cond_timedwait(pthread_cond_t *on, pthread_mutex_t *mutex, const struct timespec *at) {
  REAL(pthread_cond_timedwait);
  struct timespec deadline = unshifted(at);
  return real(on, mutex, &deadline);
}

int pthread_mutex_timedlock(pthread_mutex_t *mutex, const struct timespec *at) {
  REAL(pthread_mutex_timedlock);
  struct timespec deadline = unshifted(at);
  return real(mutex, &deadline);
}

int sem_timedwait(sem_t *semaphore, const struct timespec *at) {
  REAL(sem_timedwait);
  struct timespec deadline = unshifted(at);
  return real(semaphore, &deadline);
}

int gettimeofday(struct timeval *now, void *zone) {
  REAL(gettimeofday);
  int status = real(now, zone);
  now->tv_sec += shift_s();
  return status;
}
