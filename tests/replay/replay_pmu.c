// SPDX-License-Identifier: MIT OR GPL-2.0-only
/* Poses as a memory-sampling PMU. For a test guest only: it calls whatever address it is given.
 *
 * It shows in sysfs what the real driver shows, refuses what that refuses, and turns each
 * `struct replay_sample` that a task writes to /dev/replay_pmu into an overflow in that task. An
 * event that has no BPF program also gets one sample of whatever runs when it starts. */

#include <linux/irq_work.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/perf_event.h>
#include <linux/sched/task_stack.h>
#include <linux/uaccess.h>
#include <linux/version.h>

#include "sysfs.h"

static char *personality = "";
module_param(personality, charp, 0);
MODULE_PARM_DESC(personality, "intel, hybrid, p-cores or amd");

static unsigned long overflow;
module_param(overflow, ulong, 0);
MODULE_PARM_DESC(overflow, "the address of perf_event_overflow, which is not exported");

static bool locked;
module_param(locked, bool, 0644);
MODULE_PARM_DESC(locked, "refuse every event, as when a hypervisor hides the sampling hardware");

static bool silent;
module_param(silent, bool, 0644);
MODULE_PARM_DESC(silent, "accept every event and give no sample, as some hypervisors do");

static unsigned int atom_precision[2];
module_param_array(atom_precision, uint, NULL, 0444);
MODULE_PARM_DESC(atom_precision, "the precise_ip of the E-core's latest load and store events");

struct replay_sample {
    u64 ip, address, data_src, weight, period, is_from_guest;
};

/* What a driver leaves in the fields that it does not fill. */
#define STALE 0x5a5a5a5a5a5a5a5aULL
#define ANY_CPU -1
#define NO_CPU -2
#define EVENTS_PER_CPU 8

struct model {
    const char *personality, *name;
    const struct attribute_group **groups;
    int cpu;
    /* IBS has one event for everything, so none of these. */
    u64 loads, stores, auxiliary;
    int max_precise;
    bool is_atom;
    struct pmu pmu;
    bool registered;
};

struct counting {
    struct perf_event *events[EVENTS_PER_CPU];
};
static DEFINE_PER_CPU(struct counting, counting);

/* sysfs */

#define INTEL_FORMAT                                                                           \
    FOLDER("format", TEXT_FILE("event", "config:0-7"), TEXT_FILE("umask", "config:8-15"), \
           TEXT_FILE("ldlat", "config1:0-15"))
#define GOLDEN_COVE_EVENTS                                                    \
    FOLDER("events", TEXT_FILE("mem-loads", "event=0xcd,umask=0x1,ldlat=3"), \
           TEXT_FILE("mem-stores", "event=0xcd,umask=0x2"),                  \
           TEXT_FILE("mem-loads-aux", "event=0x03,umask=0x82"))
#define GRACEMONT_EVENTS                                                      \
    FOLDER("events", TEXT_FILE("mem-loads", "event=0xd0,umask=0x5,ldlat=3"), \
           TEXT_FILE("mem-stores", "event=0xd0,umask=0x6"))

static const struct attribute_group *skylake[] = {
    INTEL_FORMAT,
    FOLDER("events", TEXT_FILE("mem-loads", "event=0xcd,umask=0x1,ldlat=3"),
           TEXT_FILE("mem-stores", "event=0xd0,umask=0x82")),
    NULL,
};

static const struct attribute_group *golden_cove[] = {
    INTEL_FORMAT,
    FOLDER(NULL, TEXT_FILE("cpus", "0")),
    GOLDEN_COVE_EVENTS,
    NULL,
};

static const struct attribute_group *gracemont[] = {
    INTEL_FORMAT,
    FOLDER(NULL, TEXT_FILE("cpus", "1")),
    GRACEMONT_EVENTS,
    NULL,
};

static const struct attribute_group *only_golden_cove[] = {
    INTEL_FORMAT,
    FOLDER(NULL, TEXT_FILE("cpus", "0-1")),
    GOLDEN_COVE_EVENTS,
    NULL,
};

/* The kernel hides `ldlat` if the firmware has switched all such cores off. */
static const struct attribute_group *absent_gracemont[] = {
    FOLDER("format", TEXT_FILE("event", "config:0-7"), TEXT_FILE("umask", "config:8-15")),
    FOLDER(NULL, TEXT_FILE("cpus", "")),
    GRACEMONT_EVENTS,
    NULL,
};

static const struct attribute_group *zen[] = {
    FOLDER("format", TEXT_FILE("cnt_ctl", "config:19")),
    NULL,
};

static struct model models[] = {
    { "intel", "cpu", skylake, ANY_CPU, .loads = 0x01cd, .stores = 0x82d0, .max_precise = 2 },
    { "hybrid", "cpu_core", golden_cove, 0, 0x01cd, 0x02cd, 0x8203, .max_precise = 3 },
    { "hybrid", "cpu_atom", gracemont, 1, 0x05d0, 0x06d0, .max_precise = 3, .is_atom = true },
    { "p-cores", "cpu_core", only_golden_cove, ANY_CPU, 0x01cd, 0x02cd, 0x8203, .max_precise = 3 },
    { "p-cores", "cpu_atom", absent_gracemont, NO_CPU, 0x05d0, 0x06d0, .max_precise = 3, .is_atom = true },
    { "amd", "ibs_op", zen, ANY_CPU },
};

static struct model *model_of(struct perf_event *event)
{
    return container_of(event->pmu, struct model, pmu);
}

static bool is_ibs(const struct model *model)
{
    return !model->loads;
}

/* Opening events */

static int check_pebs(const struct model *model, const struct perf_event *event)
{
    const struct perf_event_attr *attr = &event->attr;

    if (model->cpu != ANY_CPU && event->cpu != model->cpu)
        return -ENOENT;
    if (attr->precise_ip > model->max_precise)
        return -EOPNOTSUPP;
    if (attr->config == model->loads && model->auxiliary && (attr->sample_type & PERF_SAMPLE_DATA_SRC) &&
        event->group_leader->attr.config != model->auxiliary)
        return -ENODATA;
    if (model->is_atom) {
        /* Only one of its counters has the highest precision. */
        if (event->group_leader != event && attr->precise_ip == 3 && event->group_leader->attr.precise_ip == 3)
            return -EINVAL;
        atom_precision[attr->config == model->stores] = attr->precise_ip;
    }
    return 0;
}

static int check_ibs(const struct perf_event_attr *attr)
{
    if (attr->config & ~BIT_ULL(19))
        return -EINVAL;
    if (!attr->freq && (attr->sample_period < 0x90 || attr->sample_period % 16))
        return -EINVAL;
    return 0;
}

static int init_event(struct perf_event *event)
{
    const struct model *model = model_of(event);

    if (event->attr.type != event->pmu->type)
        return -ENOENT;
    if (locked)
        return -EOPNOTSUPP;
    return is_ibs(model) ? check_ibs(&event->attr) : check_pebs(model, event);
}

static int replace_event(const struct perf_event *old, struct perf_event *new)
{
    struct perf_event **events = this_cpu_ptr(&counting)->events;

    for (int i = 0; i < EVENTS_PER_CPU; i++) {
        if (events[i] == old) {
            events[i] = new;
            return 0;
        }
    }
    return -EAGAIN;
}

static void sample_background(struct irq_work *work);
static struct irq_work background = IRQ_WORK_INIT_HARD(sample_background);

static int add_event(struct perf_event *event, int flags)
{
    if (!event->prog)
        irq_work_queue(&background);
    return replace_event(NULL, event);
}

static void delete_event(struct perf_event *event, int flags)
{
    replace_event(event, NULL);
}

static void start_or_stop_event(struct perf_event *event, int flags)
{
}

static void read_event(struct perf_event *event)
{
}

/* Delivering samples */

static bool pebs_records(struct perf_event *event, const struct replay_sample *sample)
{
    const struct perf_event_attr *attr = &event->attr;
    union perf_mem_data_src source = { .val = sample->data_src };
    /* Of the records that are drained in a batch, hardly any reach a BPF program. */
    bool batched = !attr->freq && (attr->watermark || !attr->wakeup_events);

    if (!attr->precise_ip || batched || attr->exclude_user || (sample->is_from_guest && attr->exclude_guest))
        return false;
    if (source.mem_op & PERF_MEM_OP_LOAD)
        return attr->config == model_of(event)->loads && attr->config1 && sample->weight >= attr->config1;
    return (source.mem_op & PERF_MEM_OP_STORE) && attr->config == model_of(event)->stores;
}

static void deliver(struct perf_event *event, const struct replay_sample *sample)
{
    u64 wanted = event->attr.sample_type;
    struct pt_regs registers = *task_pt_regs(current);
    struct perf_sample_data data;

    if (silent)
        return;
    memset(&data, (u8)STALE, sizeof(data));
    perf_sample_data_init(&data, 0, sample->period);
    if (wanted & PERF_SAMPLE_DATA_SRC) {
        data.data_src.val = sample->data_src;
        /* As older kernels do. */
        if (model_of(event)->is_atom)
            data.data_src.mem_op = PERF_MEM_OP_LOAD;
        data.sample_flags |= PERF_SAMPLE_DATA_SRC;
    }
    if ((wanted & PERF_SAMPLE_ADDR) && sample->address) {
        data.addr = sample->address;
        data.sample_flags |= PERF_SAMPLE_ADDR;
    }
    if ((wanted & PERF_SAMPLE_WEIGHT_TYPE) && sample->weight) {
        data.weight.full = sample->weight | (wanted & PERF_SAMPLE_WEIGHT_STRUCT ? STALE << 32 : 0);
        data.sample_flags |= PERF_SAMPLE_WEIGHT_TYPE;
    }
    registers.ip = sample->ip;
    ((typeof(perf_event_overflow) *)overflow)(event, &data, &registers);
}

static void deliver_to_all(const struct replay_sample *sample, bool also_to_bpf)
{
    rcu_read_lock();
    for (int i = 0; i < EVENTS_PER_CPU; i++) {
        struct perf_event *event = this_cpu_ptr(&counting)->events[i];

        if (!event || !is_sampling_event(event) || (event->prog && !also_to_bpf))
            continue;
        if (is_ibs(model_of(event)) || pebs_records(event, sample))
            deliver(event, sample);
    }
    rcu_read_unlock();
}

static void sample_background(struct irq_work *work)
{
    const struct replay_sample store = { PAGE_SIZE, PAGE_SIZE, PERF_MEM_S(OP, STORE), .period = 1 };

    deliver_to_all(&store, false);
}

static ssize_t write_sample(struct file *file, const char __user *bytes, size_t size, loff_t *offset)
{
    struct replay_sample sample;
    unsigned long interrupts;

    if (size != sizeof(sample))
        return -EINVAL;
    if (copy_from_user(&sample, bytes, size))
        return -EFAULT;
    local_irq_save(interrupts);
    /* As KVM does, from entering a guest until its interrupts are handled. */
    if (sample.is_from_guest)
        current->flags |= PF_VCPU;
    deliver_to_all(&sample, true);
    current->flags &= ~PF_VCPU;
    local_irq_restore(interrupts);
    return size;
}

/* Loading */

static const struct file_operations operations = { .owner = THIS_MODULE, .write = write_sample };
static struct miscdevice device = { .minor = MISC_DYNAMIC_MINOR, .name = "replay_pmu", .fops = &operations };

static int register_model(struct model *model)
{
    bool cpu_wide_only = is_ibs(model) && LINUX_VERSION_CODE < KERNEL_VERSION(6, 2, 0);
    int error;

    model->pmu = (struct pmu){
        .module = THIS_MODULE,
        .attr_groups = model->groups,
        .capabilities = is_ibs(model) ? PERF_PMU_CAP_NO_EXCLUDE : 0,
        .task_ctx_nr = cpu_wide_only ? perf_invalid_context : perf_sw_context,
        .event_init = init_event,
        .add = add_event,
        .del = delete_event,
        .start = start_or_stop_event,
        .stop = start_or_stop_event,
        .read = read_event,
    };
    error = perf_pmu_register(&model->pmu, model->name, -1);
    model->registered = !error;
    return error;
}

static void unregister_models(void)
{
    for (int i = 0; i < ARRAY_SIZE(models); i++)
        if (models[i].registered)
            perf_pmu_unregister(&models[i].pmu);
}

static int __init load(void)
{
    int error = overflow ? 0 : -EINVAL;

    for (int i = 0; i < ARRAY_SIZE(models) && !error; i++)
        if (!strcmp(models[i].personality, personality))
            error = register_model(&models[i]);
    if (!error)
        error = misc_register(&device);
    if (error)
        unregister_models();
    return error;
}

static void __exit unload(void)
{
    misc_deregister(&device);
    unregister_models();
}

module_init(load);
module_exit(unload);
MODULE_DESCRIPTION("A memory-sampling PMU that replays chosen samples");
MODULE_LICENSE("Dual MIT/GPL");
