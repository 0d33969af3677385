/* One value from a command line or from /proc, through each of the small parsers. */
#include "common/cgroup.h"
#include "common/cli/label_option.h"
#include "common/parse.h"
#include "common/text.h"
#include "host/clickhouse/address.h"
#include "proto/net/address.h"
#include "report/profile/timestamp.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    AUTO_FREE char *text = duplicate(bytes, size), *shown = text_printable(text);
    AUTO(clickhouse_address) struct clickhouse_address store = {0};
    AUTO(cgroup) struct cgroup group = cgroup_parse("/a/b", text);
    AUTO(array) pid_list pids = {0};
    AUTO(array) string_list labels = {0};
    struct address address;
    struct error error;
    uint64_t number;
    int64_t time;

    require(!strpbrk(shown, "\033\n\r"));
    require(!parse_duration(text, &time, &error) || time > 0);
    if (timestamp_parse(text, 20000 * DAY, 0, &time, &error))
        timestamp_iso_text(time);
    require(!parse_size(text, &number, &error) || number > 0);
    require(!parse_count(text, UINT32_MAX, &number, &error) || number <= UINT32_MAX);
    option_labels(&labels, text, &error);
    ARRAY_EACH (label, &labels)
        free((char *)*label);
    parse_pids(text, &pids, &error);
    address_parse(text, &address, &error);
    clickhouse_address_parse(text, &store, &error);
    cgroup_holds(&group, text);
    unit_holds("a*", text);
    free(cgroup_folder("cpu", text, text));
    return 0;
}
