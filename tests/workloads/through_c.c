/* A library that Java or Node.js calls, and that calls them back. It needs the headers of neither.
 */
#include <stddef.h>

#define APART __attribute__((noinline))

/* In JNI's table of functions. */
enum {
    GET_STATIC_METHOD_ID = 113,
    CALL_STATIC_LONG_METHOD = 132
};

long Java_Shop_throughC(void ***environment, void *class)
{
    void *(*find)(void *, void *, const char *, const char *) =
        (*environment)[GET_STATIC_METHOD_ID];
    long (*call)(void *, void *, void *, ...) = (*environment)[CALL_STATIC_LONG_METHOD];

    return call(environment, class, find(environment, class, "calledBack", "()J")) + 1;
}

#define NODE_API __attribute__((weak)) int

NODE_API napi_get_cb_info(void *env, void *info, size_t *count, void **values, void **self,
                          void **data);
NODE_API napi_call_function(void *env, void *self, void *function, size_t count, void **values,
                            void **result);
NODE_API napi_create_function(void *env, const char *name, size_t length,
                              void *(*call)(void *, void *), void *data, void **result);
NODE_API napi_set_named_property(void *env, void *object, const char *name, void *value);

APART static void *through_c(void *env, void *info)
{
    void *function, *self, *result;

    napi_get_cb_info(env, info, &(size_t){1}, &function, &self, NULL);
    napi_call_function(env, self, function, 0, NULL, &result);
    return result;
}

void *napi_register_module_v1(void *env, void *exports)
{
    void *function;

    napi_create_function(env, "", 0, through_c, NULL, &function);
    napi_set_named_property(env, exports, "throughC", function);
    return exports;
}
