/* Stand-ins for the ten Python names that prange and typed memoryviews mention. The link hides
 * them, so they never replace a host's real ones. Any other use of Python fails the link. */
#include <stdlib.h>

void *PyEval_SaveThread(void) { return NULL; }
void PyEval_RestoreThread(void *state) { (void)state; }
int PyGILState_Ensure(void) { return 0; }
void PyGILState_Release(int state) { (void)state; }
void *PyThreadState_Swap(void *state) { return state; }
const unsigned long Py_Version = 0x030B0000;

/* Only a memoryview with an owner reaches the three functions, and ours have none. */
long _Py_NoneStruct[4];
void _Py_IncRef(void *object) { (void)object; }
void _Py_DecRef(void *object) { (void)object; }
void Py_FatalError(const char *message) {
    (void)message;
    abort();
}
