#include "agent/guest_names/guest_code.h"
#include "agent/guest_names/guest_kernel.h"
#include "agent/kvm/exit_layout.h"
#include "agent/kvm/exit_reason.h"
#include "agent/target/vmm.h"
#include "common/text.h"
#include "tests/unit/unit.h"

#include <inttypes.h>

#define READ_BYTES(into, size, from) memcpy(into, from, size)
#include "agent/kvm/exit_record.h"

#define FIELD(declaration, offset, size) \
    "\tfield:" declaration ";\toffset:" #offset ";\tsize:" #size ";\tsigned:0;\n"
#define COMMON FIELD("unsigned short common_type", 0, 2) FIELD("int common_pid", 4, 4)

static struct exit_key decoded(const char *format, const void *record)
{
    struct exit_layout layout = {0};

    exit_layout_add(&layout, "kvm_exit", format);
    return exit_record_read(record, &layout);
}

static void assert_reason(struct exit_key key, const char *name, enum exit_cause cause)
{
    struct exit_reason reason = exit_reason_of(&key);
    AUTO_FREE char *both =
        text_format("%s%s%s", reason.name, *reason.operand ? " " : "", reason.operand);

    assert_string_equal(both, name);
    assert_int_equal(reason.cause, cause);
}

static struct exit_key x86_exit(uint32_t isa, uint32_t reason)
{
    const struct {
        uint64_t common;
        uint32_t reason;
        uint64_t rip;
        uint32_t isa;
    } record = {UINT64_MAX, reason, 0xffffffff81000010, isa};
    struct exit_key key = decoded(COMMON FIELD("unsigned int exit_reason", 8, 4)
                                      FIELD("unsigned long guest_rip", 16, 8)
                                          FIELD("u32 isa", 24, 4) FIELD("u64 info1", 32, 8),
                                  &record);

    assert_true(key.address == record.rip);
    return key;
}

static struct exit_key arm_exit(int32_t outcome, uint32_t class)
{
    const struct {
        uint64_t common;
        int32_t outcome;
        uint32_t class;
        uint64_t pc;
    } record = {UINT64_MAX, outcome, class, 0xffff800008010000};
    struct exit_key key = decoded(COMMON FIELD("int ret", 8, 4) FIELD("unsigned int esr_ec", 12, 4)
                                      FIELD("unsigned long vcpu_pc", 16, 8),
                                  &record);

    assert_true(key.address == record.pc);
    return key;
}

static struct exit_key with(struct exit_key key, enum exit_operand kind, uint64_t operand)
{
    key.operand_kind = kind;
    key.operand = operand;
    return key;
}

static void test_intels_and_amds_exits_have_the_same_names(UNUSED void **state)
{
    static const struct {
        uint32_t vmx, svm;
        const char *name;
        enum exit_cause cause;
    } cases[] = {
        {10, 0x72, "cpuid", CAUSE_INSTRUCTION},
        {12, 0x78, "halt", CAUSE_HALT},
        {1, 0x60, "host interrupt", CAUSE_INTERRUPT},
        {7, 0x64, "interrupt window", CAUSE_INTERRUPT},
        {40, 0x77, "spinning", CAUSE_INSTRUCTION},
        {1 << 26 | 48, 0x400, "page fault", CAUSE_INSTRUCTION},
        {28, 0x13, "control register", CAUSE_INSTRUCTION},
        {0x999, 0x999, "reason 0x999", CAUSE_INSTRUCTION},
    };

    TABLE_EACH (each, cases) {
        assert_reason(x86_exit(ISA_VMX, each->vmx), each->name, each->cause);
        assert_reason(x86_exit(ISA_SVM, each->svm), each->name, each->cause);
    }
    assert_reason(x86_exit(ISA_VMX, 52), "preemption timer", CAUSE_INTERRUPT);
    assert_reason(with(x86_exit(ISA_VMX, 32), OPERAND_MSR_WRITE, 0x830), "MSR write 0x830 (IPI)",
                  CAUSE_INSTRUCTION);
    assert_reason(with(x86_exit(ISA_VMX, 30), OPERAND_PORT, 0x608), "port I/O 0x608 (ACPI timer)",
                  CAUSE_INSTRUCTION);
    assert_reason(with(x86_exit(ISA_SVM, 0x400), OPERAND_MMIO, 0xfed00000),
                  "MMIO 0xfed00000 (HPET)", CAUSE_INSTRUCTION);
}

static void test_arm64_tells_interrupts_halts_and_spinning_apart(UNUSED void **state)
{
    assert_reason(arm_exit(0, 0), "host interrupt", CAUSE_INTERRUPT);
    assert_reason(with(arm_exit(2, 1), OPERAND_IS_WFE, 0), "halt", CAUSE_HALT);
    assert_reason(with(arm_exit(2, 1), OPERAND_IS_WFE, 1), "spinning", CAUSE_INSTRUCTION);
    assert_reason(arm_exit(INT32_MIN | 2, 0x18), "system register", CAUSE_INSTRUCTION);
    assert_reason(with(arm_exit(2, 0x24), OPERAND_MMIO, 0x9000000), "MMIO 0x9000000",
                  CAUSE_INSTRUCTION);
}

static void test_each_vmm_gives_its_guests_name(UNUSED void **state)
{
    static const char *const cases[][3] = {
        {"qemu -name guest=web,,1,debug-threads=on -uuid 0b7c", "web,1", ""},
        {"/usr/bin/kvm -id 104 -name mail,debug-threads=on", "mail", ""},
        {"qemu -name debug-threads=on -m 512", "vmm-7", ""},
        {"firecracker --id=lambda-9 --api-sock /run/fc.sock", "lambda-9", ""},
        {"cloud-hypervisor --api-socket path=/run/db-2.sock", "db-2", ""},
        {"cloud-hypervisor --api-socket /run/vm/db-3/api.sock", "db-3", ""},
        {"qemu -name a -object sev-guest,id=s,policy=0x1", "a", ""},
        {"qemu -name a -object {\"qom-type\":\"sev-guest\",\"policy\":7}", "a", "SEV-ES"},
        {"qemu -name a -object sev-snp-guest,id=s", "a", "SEV-SNP"},
        {"qemu -name a -object tdx-guest,id=t -name", "vmm-7", "TDX"},
    };

    TABLE_EACH (each, cases) {
        AUTO_FREE char *words = text_copy((*each)[0]);

        for (char *rest = words; strsep(&rest, " ");)
            continue;

        struct vmm vmm = vmm_parse(7, "vmm", cursor_over(words, strlen((*each)[0]) + 1));

        assert_string_equal(vmm.domain, (*each)[1]);
        assert_string_equal(vmm.protection, (*each)[2]);
    }
    assert_int_equal(vmm_vcpu_number("CPU 12/KVM"), 12);
    assert_int_equal(vmm_vcpu_number("fc_vcpu 3"), 3);
    assert_int_equal(vmm_vcpu_number("vcpu1"), 1);
    assert_int_equal(vmm_vcpu_number("CPU 0/TCG"), -1);
}

#define TEXT UINT64_C(0xffffffff9a000000)
#define TEXT_SIZE (14 * MIB)
#define HALT (TEXT + 9 * MIB)

static struct kallsyms *table_moved_by(int64_t slide)
{
    AUTO(buffer) struct buffer text = {0};

    for (uint64_t at = TEXT; at <= TEXT + TEXT_SIZE; at += 64 * KIB)
        buffer_printf(&text, "%" PRIx64 " T %s\r\n", at + slide,
                      at == TEXT               ? "_stext"
                      : at == HALT             ? "native_safe_halt"
                      : at == TEXT + TEXT_SIZE ? "_etext"
                                               : "other");
    return kallsyms_read(fmemopen(text.bytes, text.size, "r"));
}

static void test_a_table_that_overlaps_the_running_kernel_is_still_found_stale(UNUSED void **state)
{
    for (int64_t slide = -4; slide <= 4; slide += 2) {
        AUTO(kallsyms) struct kallsyms *table = table_moved_by(slide * (int64_t)MIB);
        struct guest_kernel by_ticks = {.table = table}, by_halts = {.table = table};

        guest_kernel_observe(&by_ticks, TEXT + 7 * MIB, false);
        guest_kernel_observe(&by_ticks, 0xffffffffc0123000, false);
        guest_kernel_judge(&by_ticks);
        assert_false(by_ticks.is_stale || by_ticks.is_confirmed);
        guest_kernel_observe(&by_ticks, TEXT + MIB, false);
        guest_kernel_observe(&by_ticks, TEXT + TEXT_SIZE - MIB, false);
        guest_kernel_observe(&by_halts, HALT + 10, true);
        guest_kernel_judge(&by_ticks);
        guest_kernel_judge(&by_halts);
        assert_int_equal(by_ticks.is_stale, slide != 0);
        assert_int_equal(by_halts.is_stale, slide != 0);
        assert_int_equal(by_ticks.is_confirmed, slide == 0);
        guest_kernel_observe(&by_halts, HALT + 2 * MIB, true); /* it has booted again */
        guest_kernel_judge(&by_halts);
        assert_true(by_halts.is_stale);
    }
}

static void sample_at(struct guest_code *code, const char *process, const char *function,
                      uint64_t address)
{
    Virtprof__Machine machine = VIRTPROF__MACHINE__INIT;
    Virtprof__Sampling sampling = VIRTPROF__SAMPLING__INIT;
    AUTO(batch_writer) struct batch_writer *writer = batch_writer_new(&machine, 1);
    struct dictionary_writer *dictionary = batch_writer_dictionary(writer);
    struct frame_description frame = {.path = process, .address = address, .name = function};
    struct thread_description thread = {.process_name = process};
    AUTO(segment) struct segment segment = {0};

    sampling.period = 1;
    batch_writer_add(writer, &(struct sample_description){
                                 .weight = 1,
                                 .thread = dictionary_add_thread(dictionary, &thread),
                                 .stack = dictionary_add_stack(
                                     dictionary, dictionary_add_frame(dictionary, &frame), 0),
                                 .attributes = "bias=400000\n"});

    const Virtprof__Batch *batch = batch_writer_close(writer, &sampling, 1, 0);

    assert_true(segment_take(&segment, batch, &(struct error){0}));
    guest_code_add(code, &segment, batch);
}

static void test_an_exit_has_no_name_if_two_programs_ran_at_its_address(UNUSED void **state)
{
    struct guest_code code = {0};
    struct guest_site site;

    sample_at(&code, "shop", "tell_time", 0x1002);
    assert_true(guest_code_find(&code, 0x401000, &site));
    assert_string_equal(site.frame.name, "tell_time");
    assert_int_equal(site.frame.address, 0x1000);
    assert_false(guest_code_find(&code, 0x400ff0, &site) ||
                 guest_code_find(&code, 0x401003, &site));
    sample_at(&code, "cron", "parse", 0x1001);
    assert_false(guest_code_find(&code, 0x401000, &site));
    guest_code_release(&code);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_intels_and_amds_exits_have_the_same_names),
        cmocka_unit_test(test_arm64_tells_interrupts_halts_and_spinning_apart),
        cmocka_unit_test(test_each_vmm_gives_its_guests_name),
        cmocka_unit_test(test_a_table_that_overlaps_the_running_kernel_is_still_found_stale),
        cmocka_unit_test(test_an_exit_has_no_name_if_two_programs_ran_at_its_address),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
