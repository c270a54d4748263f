// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Poses as the Arm SPE of a machine with two kinds of core. For an x86-64 test guest only.
 *
 * It writes a record into the kernel's own AUX buffer for each operation that a task describes. As
 * with the hardware, none is published until the event stops or a stretch of the buffer is full.
 * At its shortest period, an event records only one load of whatever runs when it starts. */

#include <asm/tsc.h>
#include <linux/cpu.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/perf_event.h>
#include <linux/uaccess.h>
#include <linux/vmalloc.h>

#include "replay_spe.h"
#include "sysfs.h"

static bool clustered;
module_param(clustered, bool, 0);
MODULE_PARM_DESC(clustered, "only the first CPU has SPE");

static bool silent;
module_param(silent, bool, 0);
MODULE_PARM_DESC(silent, "that load is not recorded");

#define TS_ENABLE BIT_ULL(0)
#define JITTER BIT_ULL(16)
#define LOAD_FILTER BIT_ULL(33)
#define STORE_FILTER BIT_ULL(34)
#define MIN_INTERVAL 1024
/* No record is longer, and the hardware starts only at multiples of it. */
#define SLOT 64

struct buffer {
    u8 *bytes;
    unsigned long size;
};

struct unit {
    const char *name;
    const struct attribute_group **groups;
    struct attribute_group *identification;
    struct pmu pmu;
    struct kobject *registers;
    bool registered;
    struct perf_output_handle handle;
    /* Of the stretch that is being filled. */
    unsigned long room, written;
};

#define GROUPS(cpumask)                                                                         \
    (const struct attribute_group *[]){                                                         \
        FOLDER(NULL, TEXT_FILE("cpumask", cpumask)),                                            \
        FOLDER("caps", TEXT_FILE("min_interval", __stringify(MIN_INTERVAL))),                   \
        FOLDER("format", TEXT_FILE("ts_enable", "config:0"), TEXT_FILE("jitter", "config:16"),  \
               TEXT_FILE("load_filter", "config:33"), TEXT_FILE("store_filter", "config:34"),   \
               TEXT_FILE("min_latency", "config2:0-11")),                                       \
        NULL,                                                                                   \
    }
#define IDENTIFICATION(midr) FOLDER("identification", TEXT_FILE("midr_el1", midr))

/* By CPU: a Neoverse N1 and an AmpereOne, whose data sources mean different things. */
static struct unit units[] = {
    { "arm_spe_0", GROUPS("0"), IDENTIFICATION("0x00000000413fd0c1") },
    { "arm_spe_1", GROUPS("1"), IDENTIFICATION("0x00000000c00fac40") },
};

static struct unit *unit_of(struct perf_event *event)
{
    return container_of(event->pmu, struct unit, pmu);
}

/* The AUX buffer */

static void *map_buffer(struct perf_event *event, void **pages, int count, bool overwrite)
{
    struct buffer *buffer = kzalloc(sizeof(*buffer), GFP_KERNEL);
    struct page **list = kcalloc(count, sizeof(*list), GFP_KERNEL);

    if (buffer && list && count >= 2 && !overwrite) {
        for (int i = 0; i < count; i++)
            list[i] = virt_to_page(pages[i]);
        *buffer = (struct buffer){ vmap(list, count, VM_MAP, PAGE_KERNEL), count * PAGE_SIZE };
    }
    kfree(list);
    if (buffer && buffer->bytes)
        return buffer;
    kfree(buffer);
    return NULL;
}

static void unmap_buffer(void *private)
{
    struct buffer *buffer = private;

    vunmap(buffer->bytes);
    kfree(buffer);
}

static u8 *cursor(struct unit *unit)
{
    const struct buffer *buffer = perf_get_aux(&unit->handle);

    return buffer->bytes + unit->handle.head % buffer->size + unit->written;
}

static void end_stretch(struct unit *unit, u64 flags)
{
    perf_aux_output_flag(&unit->handle, flags);
    perf_aux_output_end(&unit->handle, unit->written);
}

/* A stretch ends where the buffer does, or where its unread part starts. */
static void begin_stretch(struct unit *unit, struct perf_event *event)
{
    struct perf_output_handle *handle = &unit->handle;
    const struct buffer *buffer = perf_aux_output_begin(handle, event);
    unsigned long padding;

    unit->written = 0;
    if (!buffer)
        return;
    padding = min(-handle->head % SLOT, handle->size);
    memset(cursor(unit), 0, padding);
    perf_aux_output_skip(handle, padding);
    unit->room = min(handle->size, buffer->size - handle->head % buffer->size);
    if (unit->room < SLOT)
        end_stretch(unit, PERF_AUX_FLAG_TRUNCATED);
}

/* Events */

static int init_event(struct perf_event *event)
{
    if (event->attr.type != event->pmu->type || (event->cpu >= 0 && event->cpu != unit_of(event) - units))
        return -ENOENT;
    if (event->attr.exclude_idle)
        return -EOPNOTSUPP;
    if (event->attr.freq)
        return -EINVAL;
    /* The driver takes these, and gives biased samples. */
    return (event->attr.config & JITTER) && event->attr.sample_period >= MIN_INTERVAL ? 0 : -EDOM;
}

static bool put_record(struct unit *unit, const struct replay_operation *operation);

static bool samples_background(const struct perf_event *event)
{
    return event->attr.sample_period == MIN_INTERVAL;
}

static void start_event(struct perf_event *event, int flags)
{
    struct unit *unit = unit_of(event);

    if (!perf_get_aux(&unit->handle))
        begin_stretch(unit, event);
    if (perf_get_aux(&unit->handle) && samples_background(event) && !silent)
        put_record(unit, &(struct replay_operation){ .ip = PAGE_SIZE, .address = PAGE_SIZE });
}

static void stop_event(struct perf_event *event, int flags)
{
    if (perf_get_aux(&unit_of(event)->handle))
        end_stretch(unit_of(event), 0);
}

static int add_event(struct perf_event *event, int flags)
{
    start_event(event, flags);
    return 0;
}

static void read_event(struct perf_event *event)
{
}

/* Records */

static void put_packet(struct unit *unit, u8 header, u64 payload)
{
    int length = header > 1 ? 1 << (header >> 4 & 3) : 0;

    *cursor(unit) = header;
    memcpy(cursor(unit) + 1, &payload, length);
    unit->written += 1 + length;
}

static bool passes_filters(const struct perf_event_attr *attr, const struct replay_operation *operation)
{
    u64 kind = operation->flags & REPLAY_STORE ? STORE_FILTER : LOAD_FILTER;

    return (attr->config & kind) && operation->latency >= attr->config2 && !attr->exclude_user;
}

/* Whether the record is whole. */
static bool put_record(struct unit *unit, const struct replay_operation *operation)
{
    struct perf_event *event = unit->handle.event;
    u64 flags = operation->flags, non_secure = BIT_ULL(63), tag = 0x0bULL << 56;

    put_packet(unit, 0xb0, non_secure | operation->ip);
    if (flags & REPLAY_CONTEXT)
        put_packet(unit, 0x65, task_pid_nr(current));
    put_packet(unit, 0x49, !!(flags & REPLAY_STORE));
    put_packet(unit, 0x98, operation->latency);
    put_packet(unit, 0xb2, tag | operation->address);
    if (flags & REPLAY_CUT) {
        unit->written -= 3;
        end_stretch(unit, PERF_AUX_FLAG_TRUNCATED | PERF_AUX_FLAG_PARTIAL);
        return false;
    }
    put_packet(unit, 0x43, operation->source);
    if ((flags & REPLAY_TIMESTAMP) && (event->attr.config & TS_ENABLE))
        put_packet(unit, 0x71, rdtsc_ordered());
    else
        put_packet(unit, 0x01, 0);
    if ((flags & REPLAY_COLLIDE) || unit->room - unit->written < SLOT) {
        end_stretch(unit, flags & REPLAY_COLLIDE ? PERF_AUX_FLAG_COLLISION : 0);
        begin_stretch(unit, event);
    }
    return true;
}

static ssize_t replay(struct unit *unit, const struct replay_operation *operation)
{
    ssize_t records = 0;

    if (!perf_get_aux(&unit->handle) || samples_background(unit->handle.event))
        return -EAGAIN;
    if (!passes_filters(&unit->handle.event->attr, operation))
        return 0;
    do
        records += put_record(unit, operation);
    while ((operation->flags & REPLAY_FLOOD) && perf_get_aux(&unit->handle));
    return records;
}

static ssize_t write_operation(struct file *file, const char __user *bytes, size_t size, loff_t *offset)
{
    struct replay_operation operation;
    unsigned long interrupts;
    ssize_t result = -ENODEV;

    if (size != sizeof(operation))
        return -EINVAL;
    if (copy_from_user(&operation, bytes, size))
        return -EFAULT;
    local_irq_save(interrupts);
    if (smp_processor_id() < ARRAY_SIZE(units))
        result = replay(&units[smp_processor_id()], &operation);
    local_irq_restore(interrupts);
    return result;
}

/* Loading */

static const struct file_operations operations = { .owner = THIS_MODULE, .write = write_operation };
static struct miscdevice device = { .minor = MISC_DYNAMIC_MINOR, .name = "replay_spe", .fops = &operations };

static int register_unit(struct unit *unit)
{
    struct device *cpu = get_cpu_device(unit - units);
    int error;

    unit->registers = cpu ? kobject_create_and_add("regs", &cpu->kobj) : NULL;
    if (!unit->registers)
        return -ENODEV;
    unit->pmu = (struct pmu){
        .module = THIS_MODULE,
        .attr_groups = unit->groups,
        .capabilities = PERF_PMU_CAP_EXCLUSIVE | PERF_PMU_CAP_ITRACE,
        .task_ctx_nr = perf_sw_context,
        .event_init = init_event,
        .add = add_event,
        .del = stop_event,
        .start = start_event,
        .stop = stop_event,
        .read = read_event,
        .setup_aux = map_buffer,
        .free_aux = unmap_buffer,
    };
    error = sysfs_create_group(unit->registers, unit->identification);
    if (!error)
        error = perf_pmu_register(&unit->pmu, unit->name, -1);
    unit->registered = !error;
    return error;
}

static void unregister_units(void)
{
    for (int i = 0; i < ARRAY_SIZE(units); i++) {
        if (units[i].registered)
            perf_pmu_unregister(&units[i].pmu);
        kobject_put(units[i].registers);
    }
}

static int __init load(void)
{
    int error = 0;

    for (int i = 0; i < (clustered ? 1 : ARRAY_SIZE(units)) && !error; i++)
        error = register_unit(&units[i]);
    if (!error)
        error = misc_register(&device);
    if (error)
        unregister_units();
    return error;
}

static void __exit unload(void)
{
    misc_deregister(&device);
    unregister_units();
}

module_init(load);
module_exit(unload);
MODULE_DESCRIPTION("An Arm SPE that replays chosen operations");
MODULE_LICENSE("Dual MIT/GPL");
