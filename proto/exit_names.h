/* The words in the samples of VM exits that readers act on. */
#pragma once

#define EXIT_EVENT "vm-exits" /* of two sample types: their number, and their time */
#define EXITS_NOT_COUNTED "VM exits were not counted" /* in a note */

/* Values of the attribute `reason`. */
#define EXIT_HALT "halt"
#define EXIT_CPUID "cpuid"
#define EXIT_RDTSC "rdtsc"
#define EXIT_SPIN "spinning"
#define EXIT_MSR_READ "MSR read"
#define EXIT_MSR_WRITE "MSR write"
#define EXIT_PORT "port I/O"
#define EXIT_MMIO "MMIO"
#define EXIT_APIC "APIC access"
#define EXIT_PAGE_FAULT "page fault"

/* In brackets, at the end of the attribute `operand`. */
#define DEVICE_TSC_DEADLINE "TSC deadline"
#define DEVICE_APIC_TIMER "APIC timer"
#define DEVICE_IPI "IPI"
#define DEVICE_EOI "end of interrupt"
#define DEVICE_APIC "APIC"
#define DEVICE_PIT "PIT"
#define DEVICE_PM_TIMER "ACPI timer"
#define DEVICE_HPET "HPET"
#define DEVICE_HYPERV_CLOCK "Hyper-V clock"
