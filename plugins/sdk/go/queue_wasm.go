// The functions of advice.wit and queue.wit.

package berth

type wirePastRun struct {
	durationMs  uint64
	timeLimitMs option[uint64]
	pods        uint32
}

func readPastRun(own wirePastRun) PastRun {
	return PastRun{readDuration(own.durationMs), readOption(own.timeLimitMs, readDuration), int(own.pods)}
}

type wireWaitingWorkload struct {
	pod            wirePod
	cpuMilli       uint64
	memoryBytes    uint64
	gpuMilli       uint64
	createdAt      uint64
	runsOfUser     list[wirePastRun]
	runsOfWorkload list[wirePastRun]
	predictedMs    option[uint64]
}

func readWaitingWorkload(own *wireWaitingWorkload) *WaitingWorkload {
	return &WaitingWorkload{
		Pod:            readPod(own.pod),
		CPUMilli:       readCount(own.cpuMilli),
		MemoryBytes:    readCount(own.memoryBytes),
		GPUMilli:       readCount(own.gpuMilli),
		CreatedAt:      readTime(own.createdAt),
		RunsOfUser:     readList(own.runsOfUser, readPastRun),
		RunsOfWorkload: readList(own.runsOfWorkload, readPastRun),
		Predicted:      readOption(own.predictedMs, readDuration),
	}
}

type predictArguments struct {
	context  wireContext
	workload wireWaitingWorkload
}

//go:wasmexport berth:plugin/predict@1.1.0#predict
func predict(address uint32) uint32 {
	defer endCall()
	arguments := at[predictArguments](address)
	ctx, workload := readContext(arguments.context), readWaitingWorkload(&arguments.workload)
	runTime, isKnown := instance.plugin.(Predictor).Predict(ctx, workload)
	return answer(option[uint64]{isKnown, writeDuration(runTime)})
}

type delayArguments struct {
	context    wireContext
	workload   wireWaitingWorkload
	maxDelayMs uint64
}

//go:wasmexport berth:plugin/order-queue@1.1.0#delay
func delay(address uint32) uint64 {
	defer endCall()
	arguments := at[delayArguments](address)
	ctx, workload := readContext(arguments.context), readWaitingWorkload(&arguments.workload)
	maxDelay := readDuration(arguments.maxDelayMs)
	return writeDuration(instance.plugin.(QueueOrderer).Delay(ctx, workload, maxDelay, &instance.nodes))
}

type wireVictim struct {
	assignment wireAssignment
	since      uint64
}

type victimCostArguments struct {
	context wireContext
	pod     wirePod
	victims list[wireVictim]
}

//go:wasmexport berth:plugin/victim-cost@1.1.0#victim-cost
func victimCost(address uint32) uint32 {
	defer endCall()
	arguments := at[victimCostArguments](address)
	ctx, waiting := readContext(arguments.context), readPod(arguments.pod)
	return answer(writeList(arguments.victims.items(), func(own wireVictim) uint64 {
		victim := Victim{readAssignment(own.assignment), readTime(own.since)}
		return instance.plugin.(VictimCoster).VictimCost(ctx, waiting, victim, &instance.nodes)
	}))
}

type wireOffer struct {
	name     text
	labels   wireLabels
	figures  list[pair[text, float64]]
	requests wireAmounts
	roomFor  option[uint32]
}

func readOffer(own wireOffer) Offer {
	return Offer{
		Name:     readText(own.name),
		Labels:   readLabels(own.labels),
		Figures:  readMap(own.figures, same),
		Requests: readAmounts(own.requests),
		RoomFor:  readOptionalIndex(own.roomFor),
	}
}

//go:wasmexport berth:plugin/choose@1.1.0#choose
func choose(time, seed uint64, question, task, taskLength, offers, offerCount uint32) uint32 {
	defer endCall()
	ranked, err := instance.plugin.(Chooser).Choose(
		readContext(wireContext{time, seed}),
		Question(question),
		readBytes(text{task, taskLength}),
		readList(list[wireOffer]{offers, offerCount}, readOffer),
	)
	return indicesOrRefusal(writeIndices(ranked), err)
}

type wireBudgetAmount struct {
	budget text
	part   text
	unit   text
	value  float64
}

func readBudgetAmount(own wireBudgetAmount) BudgetAmount {
	return BudgetAmount{readText(own.budget), readText(own.part), readText(own.unit), own.value}
}

type wireBalance struct {
	left  wireBudgetAmount
	total float64
}

func readBalance(own wireBalance) Balance {
	return Balance{readBudgetAmount(own.left), own.total}
}

type wireGroup struct {
	namespace    text
	name         text
	labels       wireLabels
	annotations  wireLabels
	priority     int32
	significance option[float64]
	queuedAt     uint64
	pods         uint32
	requests     wireResources
	gpuMilli     uint64
	demands      list[wireBudgetAmount]
}

func readWaitingTask(own wireGroup) WaitingTask {
	return WaitingTask{
		Namespace:    readText(own.namespace),
		Name:         readText(own.name),
		Labels:       readLabels(own.labels),
		Annotations:  readLabels(own.annotations),
		Priority:     own.priority,
		Significance: readOption(own.significance, pointerTo),
		QueuedAt:     readTime(own.queuedAt),
		Pods:         int(own.pods),
		Requests:     readResources(own.requests),
		GPUMilli:     readCount(own.gpuMilli),
		Demands:      readList(own.demands, readBudgetAmount),
	}
}

//go:wasmexport berth:plugin/order@1.1.0#order
func order(time, seed uint64, tenant, tenantLength, waiting, waitingCount, balances, balanceCount uint32) uint32 {
	defer endCall()
	return answer(writeIndices(instance.plugin.(Orderer).Order(
		readContext(wireContext{time, seed}),
		readText(text{tenant, tenantLength}),
		readList(list[wireGroup]{waiting, waitingCount}, readWaitingTask),
		readList(list[wireBalance]{balances, balanceCount}, readBalance),
	)))
}
