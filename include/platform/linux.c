/* Linux's large pages, and its control groups' CPU quotas. Other systems do without. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../glue/private.h"
#include "platform.h"

#ifndef __linux__
void gradops_private_prefer_large_pages(void *start, size_t size) { (void)start, (void)size; }
void *allocate_workspace(size_t size, void **owner) { return *owner = malloc(size); }
int64_t read_cpu_quota(void) { return 0; }
#else
#include <sys/mman.h>
#include <unistd.h>

enum { HUGE_PAGE = 2 << 20, PATH_BYTES = 1024 };

void gradops_private_prefer_large_pages(void *start, size_t size) {
    size_t skipped = -(uintptr_t)start % HUGE_PAGE;
    if (size >= skipped + HUGE_PAGE)
        madvise((char *)start + skipped, (size - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
}

void *allocate_workspace(size_t size, void **owner) {
    if (size < HUGE_PAGE)
        return *owner = malloc(size);
    if (!(*owner = malloc(size + 2 * HUGE_PAGE)))
        return NULL;
    char *start = (char *)*owner + -(uintptr_t)*owner % HUGE_PAGE;
    gradops_private_prefer_large_pages(start, size + HUGE_PAGE - 1);
    return start;
}

/* Reads up to two numbers from a file, and returns how many. */
static int read_numbers(const char *folder, const char *name, long long *numbers) {
    char path[3 * PATH_BYTES];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    int count = fscanf(file, "%lld %lld", &numbers[0], &numbers[1]);
    fclose(file);
    return count < 0 ? 0 : count;
}

/* Lowers `cpus` to the quota of a group and of its parents, in version 2 or 1 files. A container
 * mounts its own group as the root, so the group's path may have lost its first names. */
static void lower_to_quota(int64_t *cpus, const char *mount, const char *group) {
    char folder[2 * PATH_BYTES];
    int root = snprintf(folder, PATH_BYTES, "/sys/fs/cgroup%s%s", *mount ? "/" : "", mount);
    if (root >= PATH_BYTES)
        return;
    for (; strcpy(folder + root, group), *group && access(folder, F_OK);)
        group += 1 + strcspn(group + 1, "/");
    for (; strlen(folder) >= (size_t)root; *strrchr(folder, '/') = 0) {
        long long limit[3]; /* the quota, then the period */
        if ((read_numbers(folder, "cpu.max", limit) == 2 ||
             (read_numbers(folder, "cpu.cfs_quota_us", limit) &&
              read_numbers(folder, "cpu.cfs_period_us", limit + 1))) &&
            limit[0] > 0 && limit[1] > 0) {
            int64_t allowed = (limit[0] - 1) / limit[1] + 1;
            *cpus = *cpus && *cpus < allowed ? *cpus : allowed;
        }
    }
}

int64_t read_cpu_quota(void) {
    int64_t cpus = 0;
    char line[PATH_BYTES];
    FILE *groups = fopen("/proc/self/cgroup", "re");
    while (groups && fgets(line, sizeof line, groups)) { /* number:controllers:path */
        line[strcspn(line, "\n")] = 0;
        char *controllers = strchr(line, ':'), *path = strstr(line, ":/");
        if (!path || path == controllers)
            continue;
        int version_1 = strstr(line, "cpu,") || strstr(line, "cpu:");
        *path++ = 0;
        if (version_1)
            lower_to_quota(&cpus, "cpu", path);
        if (version_1 || !controllers[1])
            lower_to_quota(&cpus, controllers + 1, path);
    }
    if (groups)
        fclose(groups);
    return cpus;
}
#endif
