/* A C library, whose calls reach the program's definitions through the dynamic linker. */

#include <errno.h>
#include <pthread.h>
#include <unistd.h>

static __thread int calls;

/* Returns the byte, if errno and the thread-local have come through the waits. */
int sleep_and_read(int fd) {
    unsigned char byte;
    int before = ++calls;
    errno = EDOM;
    if (usleep(1000) != 0 || read(fd, &byte, 1) != 1 || errno != EDOM || calls != before)
        return -1;
    return byte;
}

static void *read_for_ever(void *fd) {
    char byte;
    return (void *)read(*(int *)fd, &byte, 1);
}

int can_cancel_a_read(int fd) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, read_for_ever, &fd);
    pthread_cancel(thread);
    pthread_join(thread, &result);
    return result == PTHREAD_CANCELED;
}
